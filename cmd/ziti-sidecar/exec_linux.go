package main

import "syscall"

// endWithParent has the kernel end a command whose proxy has been killed.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} }
