// Command testnet shows a sidecar at work on the embedded test network.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/pflag"
)

const usage = `usage: testnet demo [--shell] SIDECAR_BINARY

Starts a test network and a pod in namespaces of their own, enrolls a test identity, runs the sidecar,
waits for it, and prints the answer from gateway.ziti. It needs no root and changes nothing on this machine.

  --shell   then open a shell inside the pod
`

func main() {
	flags := pflag.NewFlagSet("testnet", pflag.ContinueOnError)
	flags.Usage = func() { fmt.Print(usage) }
	shell := flags.Bool("shell", false, "")
	err := flags.Parse(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err == nil && (flags.NArg() != 2 || flags.Arg(0) != "demo") {
		err = errors.New("expected demo and the path of a sidecar binary")
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "error: %v\n\n%s", err, usage)
		os.Exit(2)
	}
	if err := demo(flags.Arg(1), *shell); err != nil {
		_, reported := errors.AsType[*exec.ExitError](err)
		if !reported { // by the sandboxed run itself
			fmt.Fprintln(os.Stderr, "error:", err)
		}
		os.Exit(1)
	}
}
