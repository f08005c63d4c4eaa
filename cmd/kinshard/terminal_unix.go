//go:build unix

package main

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// terminalPath reaches the keyboard even while stdin carries data.
const terminalPath = "/dev/tty"

// onOutputClosed calls stop once stdout is a pipe with no reader. On an idle
// stream, no write would come to find that out.
func onOutputClosed(stop func()) {
	if info, err := os.Stdout.Stat(); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return
	}
	go func() {
		pipe := []unix.PollFd{{Fd: int32(unix.Stdout)}} // errors are reported unasked
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(pipe, -1)
		}
		if pipe[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			stop()
		}
	}()
}
