package main

import (
	"context"
	"time"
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
