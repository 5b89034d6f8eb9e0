package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"

	"github.com/ziti-sidecar/ziti-sidecar/internal/doctor"
	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
)

func runDoctor(ctx context.Context, s *settings) error {
	targets, err := parseTargetArgs(s.flags.Args())
	if err != nil {
		return err
	}
	for _, required := range s.require {
		if !slices.Contains(targets, required) {
			targets = append(targets, required)
		}
	}
	dialer, err := s.newDialer(s.dnsAddr)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if s.logLevel > slog.LevelDebug { // the report says it all
		s.log = slog.New(slog.DiscardHandler)
	}

	ids, token, credentialsErr := s.findCredentials()
	poolErr := s.choosePool(dialer)
	if fault.Is(poolErr, fault.BadConfig) {
		return poolErr
	}
	config := doctor.Config{
		CredentialsErr: credentialsErr, Mode: s.mode, Pool: s.pool, CaptureFrom: s.capturedInterfaces(), DNS: s.dnsAddr, ResolvConf: s.resolvConf,
		Dialer: dialer, EnrollmentDNS: s.enrollmentDNS, RuntimeVia: s.runtimeVia(), Targets: targets,
		CheckPool:  func() error { return cmp.Or(poolErr, s.checkControllersOutsidePool(ctx, dialer, ids)) },
		CheckPorts: s.checkPorts, Log: s.log,
	}
	if token != nil {
		config.Enrollment = new(s.enrollOptions(token, dialer))
	}
	for _, id := range ids {
		config.Networks = append(config.Networks, s.networkConfig(id, dialer))
	}
	if client, err := s.healthClient(); err == nil {
		config.Sidecar = &client
	}

	report := doctor.Run(ctx, config)
	if s.json {
		err = writeJSON(s.stdout, report)
	} else {
		err = report.WriteText(s.stdout, isTerminal(s.stdout) && s.getenv("NO_COLOR") == "")
	}
	if failure := report.FirstFailure(); failure != nil {
		return silentError{failure}
	}
	return err
}

// checkPorts opens the sidecar's ports, and closes them again.
func (s *settings) checkPorts() error {
	try := func(setting, address string, udp bool) error {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			err = listener.Close()
		}
		if udp {
			socket, udpErr := net.ListenPacket("udp", address)
			err = errors.Join(err, udpErr)
			if udpErr == nil {
				_ = socket.Close()
			}
		}
		if err != nil {
			return s.cannotListen(setting, address, err)
		}
		return nil
	}
	var dnsErr, healthErr error
	if s.dnsAddr.IsValid() {
		dnsErr = try("dns-addr", s.dnsAddr.String(), true)
	}
	if s.healthAddr != "" {
		healthErr = try("health-addr", s.healthAddr, false)
	}
	return cmp.Or(dnsErr, healthErr)
}
