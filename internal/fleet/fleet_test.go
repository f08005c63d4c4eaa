//go:build unix

package fleet_test

import (
	"slices"
	"testing"
	"time"

	"github.com/kinshard/kinshard/internal/fleet"
	"github.com/kinshard/kinshard/internal/testenv"
	"github.com/kinshard/kinshard/kinesistest"
)

func TestMain(m *testing.M) {
	fleet.Main()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestProcessesLoseNothingAndOnlyAKillRepeats(t *testing.T) {
	t.Run("kinesistest", func(t *testing.T) {
		t.Parallel()
		server := kinesistest.NewServer(kinesistest.Config{})
		t.Cleanup(server.Close)
		endpoint, err := server.Listen("")
		must(t, err)
		scaleStopKillAndReshard(t, endpoint)
	})
	for _, kind := range []testenv.Kind{testenv.KinesisLocal, testenv.Kinesalite} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			scaleStopKillAndReshard(t, kinesistest.Endpoint{URL: testenv.Shared(t, kind).URL})
		})
	}
}

func scaleStopKillAndReshard(t *testing.T, endpoint kinesistest.Endpoint) {
	ctx := t.Context()
	stream := fleet.Stream{Client: endpoint.Client(), Name: testenv.Name()}
	f, err := fleet.New(fleet.Job{
		Kinesis: endpoint, Stream: stream.Name, Group: "billing", StoreURL: testenv.Shared(t, testenv.Postgres).URL,
		LeaseTimeout: 10 * time.Second,       // a starved machine must not cost a lease, which would repeat records
		Work:         150 * time.Millisecond, // so that most moves find a batch in hand
	}, t.Output())
	must(t, err)
	defer f.Close()
	must(t, stream.Create(ctx, 4))
	traffic := stream.StartTraffic(ctx, 200*time.Millisecond)
	stopTraffic := func() int {
		written, err := traffic.Stop()
		if err != nil {
			t.Error("writing:", err)
		}
		return written
	}
	defer stopTraffic()

	var shards []fleet.Shard
	settle := func(after string) {
		t.Helper()
		shards, err = stream.OpenShards(ctx)
		must(t, err)
		must(t, f.AwaitBalance(ctx, fleet.IDs(shards)))
		must(t, f.AwaitRecords(ctx, traffic.Horizon()))
		t.Log("settled after", after)
	}
	start := func(n int) *fleet.Worker {
		t.Helper()
		started, err := f.Start(ctx, n)
		must(t, err)
		return started[0]
	}

	first := start(1)
	settle("the start")
	victim := start(2)
	settle("the scale-out")
	must(t, first.Stop(ctx))
	settle("SIGTERM")
	start(1)
	must(t, stream.Split(ctx, shards[1]))
	settle("the split")
	f.View(func(h *fleet.History) {
		if len(h.Repeated) > 0 {
			t.Errorf("planned moves repeated %d records, first %+v", len(h.Repeated), h.Deliveries[h.Repeated[0]])
		}
	})

	// The merged shard has to wait for a parent whose owner is dead.
	must(t, victim.Stall(ctx))
	victim.Kill()
	var orphans []string
	f.View(func(h *fleet.History) { orphans = h.Held(victim) })
	lower := max(0, slices.Index(fleet.IDs(shards), orphans[0])-1)
	must(t, stream.Merge(ctx, shards[lower], shards[lower+1]))
	settle("kill -9 and the merge")

	written := stopTraffic()
	must(t, f.AwaitRecords(ctx, written))
	for _, w := range f.Live() {
		must(t, w.Stop(ctx))
	}
	f.Close()
	f.View(func(h *fleet.History) {
		must(t, h.Check(written))
		if len(h.Repeated) == 0 {
			t.Error("the batch that the killed worker held did not come again")
		}
		for _, i := range h.Repeated {
			if d := h.Deliveries[i]; d.Worker != victim.ID || d.Committed {
				t.Fatalf("repeated %+v, but only what worker %d had not committed should be", d, victim.ID)
			}
		}
		t.Logf("%d records, %d repeated", written, len(h.Repeated))
	})
}

func TestCheckNumbersFindsEachFault(t *testing.T) {
	const written = 2 * fleet.Keys
	var good []int
	for n := range written {
		good = append(good, n)
	}
	swapped := func(i, j int) []int {
		numbers := slices.Clone(good)
		numbers[i], numbers[j] = numbers[j], numbers[i]
		return numbers
	}
	must(t, fleet.CheckNumbers(swapped(0, 1), written))
	for fault, numbers := range map[string][]int{
		"first lost":   good[1:],
		"last lost":    good[:written-1],
		"repeated":     append(slices.Clone(good[:written-1]), 0),
		"invented":     append(slices.Clone(good[:written-1]), written),
		"out of order": swapped(0, fleet.Keys),
	} {
		if fleet.CheckNumbers(numbers, written) == nil {
			t.Errorf("%s: no error", fault)
		}
	}
}
