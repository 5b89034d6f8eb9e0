// Package jwttext finds a JWT in text as people paste it, or says what the text is instead.
package jwttext

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/textfile"
)

const (
	// MaxSize is fifty times a token with an RSA-4096 signature.
	MaxSize = 64 << 10
	// Start is how `{"` and a letter encode, and so how every JWT starts.
	Start = "eyJ"
)

// Clean returns the JWT in text, which may be quoted, padded or wrapped over lines. The error reads as the rest of a
// sentence about the token, and never quotes it.
func Clean(text string) (string, error) {
	if len(text) > MaxSize {
		return "", fmt.Errorf("is not a JWT: it is over %d bytes long", MaxSize)
	}
	text = strings.Join(strings.FieldsFunc(textfile.Value(text), textfile.IsBlank), "")
	return text, checkShape(text)
}

func checkShape(text string) error {
	foreign := strings.ContainsFunc(text, func(r rune) bool {
		return !strings.ContainsRune("-_.0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", r)
	})
	switch dots := strings.Count(text, "."); {
	case text == "":
		return errors.New("is empty")
	case isBase64OfJWT(text):
		return errors.New("is still base64; decode it once (a Secret's data is encoded, its stringData is not)")
	case text[0] == '{':
		return errors.New("is not a JWT but JSON, perhaps an identity that is already enrolled")
	case strings.HasSuffix(text, ".jwt"):
		return errors.New("is not a JWT but the name of a file; give the file's content")
	case strings.HasPrefix(text, "$"):
		return errors.New("is not a JWT but a reference to a variable that was not expanded")
	case strings.HasPrefix(text, Start) && (strings.HasSuffix(text, "...") || strings.HasSuffix(text, "…")):
		return errors.New("is cut short: it ends in an ellipsis")
	case foreign, dots > 2, !strings.HasPrefix(text, Start) && !strings.HasPrefix(Start, text):
		return errors.New("is not a JWT")
	case dots < 2:
		return fmt.Errorf("is cut short: it has %d of a JWT's 3 parts", dots+1)
	}
	return nil
}

func isBase64OfJWT(text string) bool {
	// The start is enough, and is the same in every alphabet and padding.
	const start = 24
	if len(text) < start {
		return false
	}
	decoded, err := base64.StdEncoding.DecodeString(text[:start])
	return err == nil && strings.HasPrefix(strings.TrimLeft(textfile.Value(string(decoded)), `"'`), Start)
}
