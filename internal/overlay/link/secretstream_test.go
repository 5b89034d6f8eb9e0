package link

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/openziti/secretstream"
)

// streams are both ends of one stream, from the library and from us.
type streams struct {
	push       secretstream.Encryptor
	pull       secretstream.Decryptor
	seal, open *cipherStream
}

func newStreams(t testing.TB, key []byte) streams {
	var s streams
	var header []byte
	var errs [4]error
	s.push, header, errs[0] = secretstream.NewEncryptor(key)
	s.pull, errs[1] = secretstream.NewDecryptor(key, header)
	s.seal, errs[2] = newCipherStream(key, header)
	s.open, errs[3] = newCipherStream(key, header)
	if errs != [4]error{} {
		t.Fatal(errs)
	}
	return s
}

// dirty stands for what a reused buffer holds.
func dirty(size int) []byte { return bytes.Repeat([]byte{0xa5}, size) }

func (s streams) opened(sealed []byte) ([]byte, error) {
	return s.open.open(slices.Concat(dirty(headroom), sealed))
}

func (s streams) wantSame(t *testing.T, message []byte) {
	t.Helper()
	want, _ := s.push.Push(message, secretstream.TagMessage)
	b := slices.Concat(dirty(tagBlock), message, dirty(macSize))
	if s.seal.seal(b); !bytes.Equal(b[headroom:], want) {
		t.Fatalf("%d bytes are sealed differently", len(message))
	}
	if got, err := s.opened(want); err != nil || !bytes.Equal(got, message) {
		t.Fatalf("%d bytes are opened differently: %v", len(message), err)
	}
	if _, _, err := s.pull.Pull(want); err != nil {
		t.Fatal(err)
	}
}

func TestTheCipherMatchesTheLibraryAtEveryLength(t *testing.T) {
	s, data := newStreams(t, noise(1, 32)), noise(2, 70_000)
	for size := range 1200 { // which also carries the counter past its first byte
		s.wantSame(t, data[:size])
	}
	for _, around := range []int{routerPayload, 16 << 10, largeMessage, 64 << 10} {
		for size := around - 17; size <= around+17; size++ {
			s.wantSame(t, data[:size])
		}
	}
}

func TestTheCipherRefusesEveryChange(t *testing.T) {
	s := newStreams(t, noise(1, 32))
	for size := range 34 {
		sealed, _ := s.push.Push(noise(2, size), secretstream.TagMessage)
		changes := [][]byte{append(slices.Clone(sealed), 0)}
		for i := range sealed {
			changes = append(changes, sealed[:i])
			for bit := range 8 {
				flipped := slices.Clone(sealed)
				flipped[i] ^= 1 << bit
				changes = append(changes, flipped)
			}
		}
		for _, changed := range changes {
			if _, err := s.opened(changed); err == nil {
				t.Fatalf("%x passed for %x", changed, sealed)
			}
		}
		if _, err := s.opened(sealed); err != nil {
			t.Fatalf("the true message of %d bytes: %v", size, err)
		}
		if _, err := s.opened(sealed); err == nil {
			t.Fatalf("a message of %d bytes was taken twice", size)
		}
	}
}

// FuzzCipher seals two messages, and then has the library and us judge a third that has any tag and may be damaged.
func FuzzCipher(f *testing.F) {
	f.Add([]byte("key"), []byte("8 bytes."), []byte("seven.."), byte(0), []byte{})
	f.Add([]byte{}, []byte{}, noise(1, 300), byte(secretstream.TagFinal), []byte{0, 0, 1})
	f.Fuzz(func(t *testing.T, key, first, second []byte, tag byte, damage []byte) {
		s := newStreams(t, slices.Concat(key, make([]byte, 32))[:32])
		s.wantSame(t, first)
		s.wantSame(t, second)
		sealed, _ := s.push.Push(first, tag)
		for i, b := range damage {
			sealed[i%len(sealed)] ^= b
		}
		want, _, wantErr := s.pull.Pull(sealed)
		if got, err := s.opened(sealed); (err == nil) != (wantErr == nil) || !bytes.Equal(got, want) {
			t.Errorf("got %x and %v, want %x and %v", got, err, want, wantErr)
		}
	})
}

func BenchmarkCipher(b *testing.B) {
	for _, size := range []int{100, routerPayload, largeMessage - 1, largeMessage} {
		s := newStreams(b, noise(1, 32))
		b.Run(fmt.Sprint("library/", size), func(b *testing.B) {
			message := make([]byte, size)
			b.SetBytes(2 * int64(size))
			for b.Loop() {
				sealed, _ := s.push.Push(message, secretstream.TagMessage)
				if _, _, err := s.pull.Pull(sealed); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprint("ours/", size), func(b *testing.B) {
			message := make([]byte, tagBlock+size+macSize)
			b.SetBytes(2 * int64(size))
			for b.Loop() {
				s.seal.seal(message)
				if _, err := s.open.open(message); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
