package fault

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// Redacted stands where a secret was.
const Redacted = "[redacted]"

// secrets matches JWTs and PEM private keys, whole or cut short. It is compiled at first use, not at every start.
var secrets = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`eyJ[\w-]{8,}(\.[\w-]*){0,4}|(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)
})

// redact removes tokens and private keys from text.
func redact(text string) string {
	if !strings.Contains(text, "eyJ") && !strings.Contains(text, "PRIVATE KEY") {
		return text
	}
	return secrets().ReplaceAllString(text, Redacted)
}

// Printable makes text from the network fit for a terminal: no secret, and no line break, escape sequence or
// other control character, which appear as Go escapes.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range redact(text) {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		quoted := strconv.QuoteRuneToASCII(r)
		out.WriteString(quoted[1 : len(quoted)-1])
	}
	return out.String()
}
