package link

import (
	"crypto/rand"

	"github.com/openziti/channel/v4"
	"github.com/openziti/sdk-golang/ziti/edge"
	"github.com/openziti/secretstream"
	"github.com/openziti/secretstream/kx"
)

// newKeys returns nil without encryption.
func newKeys(encrypted bool) (*kx.KeyPair, error) {
	if !encrypted {
		return nil, nil
	}
	return kx.NewKeyPair()
}

func publicKey(keys *kx.KeyPair) []byte {
	if keys == nil {
		return nil
	}
	return keys.Public()
}

// isLibsodium reports whether a crypto-method header names the one method that there is. Peers leave the header out,
// send the Go SDK's number for the method, or send the C SDK's name for it.
func isLibsodium(method []byte) bool {
	return len(method) == 0 || string(method) == "libsodium" || len(method) == 1 && edge.CryptoMethod(method[0]) == edge.CryptoMethodLibsodium
}

// agree derives the circuit's keys from the peer's public key in msg, and returns the header that opens our stream.
func (c *Circuit) agree(sessionKeys func(peer []byte) (rx, tx []byte, err error), msg *channel.Message) (header []byte, err error) {
	if !isLibsodium(msg.Headers[edge.CryptoMethodHeader]) {
		return nil, errNoKey
	}
	readKey, writeKey, err := sessionKeys(msg.Headers[edge.PublicKeyHeader])
	if err != nil {
		return nil, errNoKey
	}
	c.readKey = readKey
	header = make([]byte, secretstream.StreamHeaderBytes)
	_, _ = rand.Read(header) // never fails
	c.seal, err = newCipherStream(writeKey, header)
	return header, err
}
