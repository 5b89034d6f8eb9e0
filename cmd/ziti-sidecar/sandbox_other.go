//go:build !linux

package main

// sandboxID is empty, because only Linux has pods.
func sandboxID() string { return "" }
