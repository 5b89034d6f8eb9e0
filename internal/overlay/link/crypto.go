package link

import (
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

// agree derives the circuit's keys from the peer's public key in msg, and returns the header that opens our stream.
func (c *Circuit) agree(sessionKeys func(peer []byte) (rx, tx []byte, err error), msg *channel.Message) (header []byte, err error) {
	if method, _ := msg.GetByteHeader(edge.CryptoMethodHeader); edge.CryptoMethod(method) != edge.CryptoMethodLibsodium {
		return nil, errNoKey
	}
	readKey, writeKey, err := sessionKeys(msg.Headers[edge.PublicKeyHeader])
	if err != nil {
		return nil, errNoKey
	}
	c.readKey = readKey
	c.seal, header, err = secretstream.NewEncryptor(writeKey)
	return header, err
}
