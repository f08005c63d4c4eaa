// Command bench measures kinshard against its baselines and targets.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if name := os.Getenv(roleVariable); name != "" {
		err = playRole(ctx, name)
	} else {
		err = runCommand(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runCommand(ctx context.Context) (err error) {
	pattern := flag.String("run", "", "run only the groups whose name matches this `regexp`")
	list := flag.Bool("list", false, "list the groups instead of running them")
	quick := flag.Bool("quick", false, "run fewer rounds, for rougher figures")
	profile := flag.String("cpuprofile", "", "write a CPU profile of this process to `file`")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: choose groups with -run", flag.Arg(0))
	}
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	chosen := groupsMatching(wanted)
	if len(chosen) == 0 {
		return fmt.Errorf("no group matches %q: see -list", *pattern)
	}
	if *list {
		return printGroups(os.Stdout, chosen)
	}

	if *profile != "" {
		file, createErr := os.Create(*profile)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	return runGroups(ctx, os.Stdout, chosen, *quick)
}
