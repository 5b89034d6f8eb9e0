// Command example enrolls as an orchestrator does for a pod that it is about to create. It reads a one-time token from
// standard input, and prints the identity that belongs in the pod's Secret.
//
//	go run ./enroll/example [HOST:PORT] < agent.jwt > agent.json
//
// HOST:PORT is where to reach the controller, such as its Service, if the token's issuer does not lead there.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/enroll"
)

func main() {
	switch err := run(); {
	case err == nil:
		return
	case errors.Is(err, enroll.ErrTokenSpent):
		fmt.Fprintln(os.Stderr, "get a new token:", err)
	case errors.Is(err, enroll.ErrRetryable), errors.Is(err, enroll.ErrOutcomeUnknown):
		fmt.Fprintln(os.Stderr, "try this token again later:", err)
	default:
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(1)
}

func run() error {
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	token, err := enroll.ParseToken(string(text), "standard input")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	identity, err := enroll.Identity(ctx, enroll.Options{
		Token: token,
		// TLS is still verified for the token's issuer, wherever this connects.
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if len(os.Args) > 1 {
				address = os.Args[1]
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	})
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(identity)
	return err
}
