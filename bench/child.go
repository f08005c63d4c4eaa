package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

// roleVariable names the role in the environment of a child process.
const roleVariable = "KINSHARD_BENCH_ROLE"

var roles = map[string]func(context.Context, *link) error{}

// A role is work that this program does as a child process, so that its CPU
// and memory are not counted, or so that it can be killed.
type role[Config any] struct{ name string }

// newRole declares a role, in a package-level variable. Config crosses as
// JSON, so its fields must be exported. The context of play ends on SIGTERM.
func newRole[Config any](name string, play func(ctx context.Context, cfg Config, parent *link) error) role[Config] {
	if roles[name] != nil {
		panic("two roles are named " + name)
	}
	roles[name] = func(ctx context.Context, parent *link) error {
		var cfg Config
		if err := parent.receive(ctx, &cfg); err != nil {
			return err
		}
		return play(ctx, cfg, parent)
	}
	return role[Config]{name}
}

func playRole(ctx context.Context, name string) error {
	play := roles[name]
	if play == nil {
		return fmt.Errorf("%s names no role: %q", roleVariable, name)
	}
	parent := newLink(os.Stdin, os.Stdout)
	go func() {
		// Standard input closes however the parent dies, so no child outlives it.
		<-parent.ended
		os.Exit(1)
	}()
	if err := play(ctx, parent); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// A child is a process that plays a role.
type child struct {
	*link
	process *os.Process
	exited  chan struct{}
	err     error // why it exited
}

// start runs the role in a new process, which is killed when the group ends if not before.
func (r role[Config]) start(b *bench, cfg Config) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self) //nolint:gosec,noctx // It is this program, and stop ends it.
	cmd.Env = append(os.Environ(), roleVariable+"="+r.name, "AWS_EC2_METADATA_DISABLED=true")
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{link: newLink(stdout, stdin), process: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		<-c.ended // Wait closes the pipe, so all must be read first
		c.err = cmd.Wait()
	}()
	b.cleanup(c.stop)
	return c, c.send(cfg)
}

// signal sends the child a signal, such as syscall.SIGTERM for a graceful stop.
func (c *child) signal(sig os.Signal) error { return c.process.Signal(sig) }

// wait returns the child's failure, if any, once it has exited.
func (c *child) wait(ctx context.Context) error {
	select {
	case <-c.exited:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stop kills the child, as kill -9 does, and waits for it.
func (c *child) stop() {
	_ = c.process.Kill() // fails only if it has already exited
	<-c.exited
}

// A link carries JSON messages between a parent and a child. Each side queues
// what it has not yet received, so a sender never waits for a busy receiver.
type link struct {
	ended chan struct{} // closed when the other side has gone

	sending sync.Mutex
	out     *json.Encoder

	mu      sync.Mutex
	queue   []json.RawMessage
	arrived chan struct{}
	err     error // why the link ended
}

func newLink(in io.Reader, out io.Writer) *link {
	l := &link{ended: make(chan struct{}), out: json.NewEncoder(out), arrived: make(chan struct{})}
	go func() {
		defer close(l.ended)
		for decoder, err := json.NewDecoder(in), error(nil); err == nil; {
			var message json.RawMessage
			err = decoder.Decode(&message)
			l.mu.Lock()
			if l.err = err; err == nil {
				l.queue = append(l.queue, message)
			}
			close(l.arrived)
			l.arrived = make(chan struct{})
			l.mu.Unlock()
		}
	}()
	return l
}

// send is safe for concurrent use.
func (l *link) send(message any) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	return l.out.Encode(message)
}

// receive decodes the next message. After the other side's last, its error matches io.EOF.
func (l *link) receive(ctx context.Context, into any) error {
	for {
		l.mu.Lock()
		queue, arrived, err := l.queue, l.arrived, l.err
		if len(queue) > 0 {
			l.queue = queue[1:]
		}
		l.mu.Unlock()
		if len(queue) > 0 {
			return json.Unmarshal(queue[0], into)
		}
		if err != nil {
			return fmt.Errorf("the other process has gone: %w", err)
		}
		select {
		case <-arrived:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
