package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ziti-sidecar/ziti-sidecar/internal/doctor"
	"github.com/ziti-sidecar/ziti-sidecar/internal/status"
)

// statusTimeout is ample for a sidecar with ten thousand services and connections.
const statusTimeout = 10 * time.Second

func runStatus(ctx context.Context, s *settings) error {
	if err := s.atMostArgs(0); err != nil {
		return err
	}
	s.otherSidecars() // for its warning
	client, err := s.healthClient()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	report, err := client.Status(ctx, s.connections)
	if err != nil {
		return err
	}
	if s.json {
		return writeJSON(s.stdout, report)
	}
	return report.WriteText(s.stdout, time.Now())
}

// writeJSON escapes every character that a terminal could act on, which is more than JSON requires.
func writeJSON[T status.Report | doctor.Report | serviceList](w io.Writer, report T) error {
	encoded, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	var text []byte
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsPrint(r) {
			text = utf8.AppendRune(text, r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(text, '\n'))
	return err
}
