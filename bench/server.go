package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinshard/kinshard/kinesistest"
)

// streamName is the stream that every server starts with.
const streamName = "bench"

// A serverSpec describes a Kinesis in another process, reached over TLS on loopback.
type serverSpec struct {
	Shards  int
	Backlog []backlog          // what each shard holds at the start, in order
	Trickle trickle            // what is written afterwards
	Config  kinesistest.Config // for the service's limits and latency
	HTTP1   bool               // clients use HTTP/1.1 instead of HTTP/2
}

// A backlog is a run of records on each shard.
type backlog struct {
	Records int
	Size    int    // of each record's random data
	Data    []byte // each record's data, instead of Size
}

// records is how many the stream starts with.
func (spec serverSpec) records() (n int) {
	for _, run := range spec.Backlog {
		n += run.Records * spec.Shards
	}
	return n
}

// A server is a running serverSpec. Stop it once done, to free its memory before the group ends.
type server struct {
	*child
	spec     serverSpec
	endpoint kinesistest.Endpoint // can be passed to other children
}

// startServer returns once the stream holds its backlog.
func startServer(ctx context.Context, b *bench, spec serverSpec) (*server, error) {
	c, err := serverRole.start(b, spec)
	if err != nil {
		return nil, err
	}
	s := &server{child: c, spec: spec}
	return s, c.receive(ctx, &s.endpoint)
}

// client returns a new SDK client with default settings and no open connection.
func (s *server) client(options ...func(*kinesis.Options)) *kinesis.Client {
	if s.spec.HTTP1 {
		options = append([]func(*kinesis.Options){onlyHTTP1}, options...)
	}
	return s.endpoint.Client(options...)
}

func onlyHTTP1(o *kinesis.Options) {
	o.HTTPClient = o.HTTPClient.(*awshttp.BuildableClient).WithTransportOptions(func(t *http.Transport) {
		t.Protocols = new(http.Protocols)
		t.Protocols.SetHTTP1(true)
		t.TLSClientConfig.NextProtos = nil
	})
}

var serverRole = newRole("kinesis", func(ctx context.Context, spec serverSpec, parent *link) error {
	srv := kinesistest.NewServer(spec.Config)
	defer srv.Close()
	if err := preload(srv, spec); err != nil {
		return err
	}
	endpoint, err := srv.ListenTLS("")
	if err != nil {
		return err
	}
	if err := parent.send(endpoint); err != nil {
		return err
	}
	return spec.Trickle.write(ctx, srv)
})

// preload creates the stream and writes its backlog, each record under a key of its own.
func preload(srv *kinesistest.Server, spec serverSpec) error {
	if err := srv.CreateStream(streamName, spec.Shards); err != nil {
		return err
	}
	random, shards, written := rand.NewChaCha8([32]byte{}), srv.OpenShards(streamName), 0
	for _, run := range spec.Backlog {
		noise := make([]byte, run.Size)
		for range run.Records {
			data := run.Data
			if data == nil {
				_, _ = random.Read(noise) // never fails
				data = noise
			}
			for _, shard := range shards {
				written++
				if _, err := srv.PutToShard(streamName, shard, "key-"+strconv.Itoa(written), data); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
