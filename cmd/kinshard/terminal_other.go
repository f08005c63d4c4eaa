//go:build !unix

package main

// terminalPath reaches the keyboard even while stdin carries data.
const terminalPath = "CONIN$"

// onOutputClosed leaves a closed pipe for the next write to find.
func onOutputClosed(func()) {}
