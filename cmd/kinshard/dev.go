package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kinshard/kinshard/cmd/kinshard/internal/text"
	"github.com/kinshard/kinshard/kinesistest"
)

const devPort = 4567

func (a *app) devCommand() *cobra.Command {
	var port uint16
	var config kinesistest.Config
	cmd := &cobra.Command{
		Use:   "dev [STREAM[:SHARDS]...]",
		Short: "Serve a local Kinesis, for work in any language",
		Long: `Serve a Kinesis on 127.0.0.1 with the streams named, of one shard by default.

It keeps records in memory until it stops, and takes any credentials.`,
		Example: `  kinshard dev orders:4 audit
  echo hello | kinshard put -s orders -e http://127.0.0.1:4567`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context, streams []string) error {
			server := kinesistest.NewServer(config)
			defer server.Close()
			if a.stream != "" {
				streams = append(streams, a.stream)
			}
			var created []string
			for _, stream := range streams {
				name, count, counted := strings.Cut(stream, ":")
				shards, err := strconv.Atoi(count)
				if !counted {
					shards = 1
				} else if err != nil {
					return usagef("write %q as NAME or NAME:SHARDS, such as orders:4", stream)
				}
				if err := server.CreateStream(name, shards); err != nil {
					return usagef("cannot create %q: %w", stream, err)
				}
				created = append(created, fmt.Sprintf("%s (%s)", name, text.Count(shards, "shard")))
			}
			endpoint, err := server.Listen(fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return fmt.Errorf("%v; choose another --port", err)
			}
			if len(created) == 0 {
				created = []string{"no streams yet"}
			}
			a.console.printf("serving %s until Ctrl-C; point any AWS SDK or CLI at it with:", strings.Join(created, ", "))
			if err := show("export AWS_ENDPOINT_URL_KINESIS=" + endpoint.URL + "\n"); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		}),
	}
	cmd.Flags().Uint16VarP(&port, "port", "p", devPort, "the `port` to listen on; 0 picks a free one")
	cmd.Flags().BoolVar(&config.RateLimits, "rate-limits", false, "throttle as the service does")
	return cmd
}
