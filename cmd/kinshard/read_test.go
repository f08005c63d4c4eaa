package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kinshard/kinshard/kinesistest"
)

func TestHeadPrintsEverythingInOrderAcrossReshardsAndExits(t *testing.T) {
	w := newWorldWith(t, 1, kinesistest.Config{EmptyPages: 1})
	want := numbered("r", 30)
	for i, data := range want {
		_, err := w.Put(stream, "one key", []byte(data))
		w.must(err)
		if i == 9 || i == 19 {
			w.must(w.Resize(stream, 2-i/10))
		}
	}
	equal(t, w.ok("head").lines(), want...)
	same(t, w.ok("head --skip-resharding-order").lines(), want...)
}

func TestHeadStopsAtExactlyNOverAllShards(t *testing.T) {
	w := newWorld(t, 8)
	for shard := range 8 {
		w.add(shard, numbered("r", 10)...)
	}
	for flag, want := range map[string]int{"-n 0": 0, "-n 25": 25, "-n 81": 80, "-f -n 80": 80} {
		if got := len(w.ok("head " + flag).lines()); got != want {
			t.Errorf("%s printed %d records, want %d", flag, got, want)
		}
	}
}

func TestHeadChoosesByTimeAndShard(t *testing.T) {
	w := newWorld(t, 3)
	w.add(1, "early")
	time.Sleep(2 * time.Millisecond) // arrival times are in milliseconds
	since := time.Now().Format(time.RFC3339Nano)
	w.add(0, "a")
	w.add(1, "b")
	w.add(2, "c")
	same(t, w.ok("head --shard 1,shardId-000000000002 --since", since).lines(), "b", "c")
	w.fails(1, "head --shard 7", "--shard", shardID(7))
}

func TestOutputKeepsBinaryDataIntact(t *testing.T) {
	w := newWorld(t, 1)
	data := []string{"\x1b[2J<é>\n", "\xff\x00\r", ""}
	sequences := w.add(0, data...)
	equal(t, []string{w.ok("head").String()}, strings.Join(data, "\n")+"\n")

	var gotData, gotSequences []string
	for _, record := range decode[struct {
		Sequence, Data string
		DataBase64     []byte
	}](t, w.ok("head --format json")) {
		gotData, gotSequences = append(gotData, record.Data+string(record.DataBase64)), append(gotSequences, record.Sequence)
	}
	equal(t, gotData, data...)
	equal(t, gotSequences, sequences...)
}

func zipped(data string) string {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	_, _ = io.WriteString(zipper, data)
	_ = zipper.Close()
	return out.String()
}

func TestABadGzipRecordIsRefusedByNameAndNotCommitted(t *testing.T) {
	for cause, bad := range map[string]string{
		"64 MiB":         strings.Repeat(zipped(strings.Repeat("x", 1<<20)), 900),
		"unexpected EOF": zipped("cut short")[:20],
	} {
		t.Run(cause, func(t *testing.T) {
			w := newWorld(t, 1)
			sequences := w.add(0, zipped("packed"), "plain", bad, "last")
			p := w.fails(1, "consume -g g --gzip", sequences[2], shardID(0), cause)
			equal(t, p.out.lines(), "packed", "plain")
			equal(t, []string{w.ok("consume -g g -n 2").String()}, bad+"\nlast\n")
		})
	}
}

func TestTailPrintsOnlyNewRecordsAndStopsCleanly(t *testing.T) {
	w := newWorld(t, 1)
	w.add(0, "old")
	polled := make(chan struct{}, 1000)
	w.Intercept(func(call *kinesistest.Call) error {
		if call.Op == "GetRecords" {
			polled <- struct{}{}
		}
		return nil
	})
	p := w.start("tail")
	p.until("a poll", func() bool { return len(polled) > 0 })
	w.add(0, "new")
	equal(t, p.await("new").signal(os.Interrupt).quiet().out.lines(), "new")
}

// fill puts more on the stream than a pipe holds.
func (w *world) fill() []string {
	records := numbered(strings.Repeat("x", 20_000), 20)
	w.add(0, records...)
	return records
}

func TestAClosedPipeEndsTheCommandQuietly(t *testing.T) {
	for _, line := range []string{"head", "consume -g g"} {
		t.Run(line, func(t *testing.T) {
			w := newWorld(t, 1)
			w.fill()
			p := w.command(line)
			pipe := p.startPiped()
			_, err := pipe.Read(make([]byte, 1))
			w.must(err)
			w.must(pipe.Close())
			p.quiet()
		})
	}
}

func TestConsumeWithNCommitsExactlyWhatItPrinted(t *testing.T) {
	w := newWorld(t, 3)
	for shard, prefix := range []string{"a", "b", "c"} {
		w.add(shard, numbered(prefix, 10)...)
	}
	got := slices.Concat(w.ok("consume -g g -n 7").lines(), w.ok("consume -g g -n 11 --fan-out").lines(), w.ok("consume -g g -n 12").lines())
	same(t, got, w.stored()...)
	w.ok("status -g g --max-lag 0")
}

func TestSIGTERMDrainsAndCommits(t *testing.T) {
	w := newWorld(t, 1)
	want := w.fill()
	p := w.command("consume -g g")
	pipe := bufio.NewReader(p.startPiped())
	_, err := pipe.Peek(1)
	w.must(err)
	p.signal(syscall.SIGTERM)
	_, err = io.Copy(&p.out, pipe)
	w.must(err)
	got := p.quiet().out.lines()

	w.add(0, "end")
	next := w.start("consume -g g").await("end").signal(syscall.SIGTERM).quiet()
	equal(t, append(got, next.out.lines()...), append(want, "end")...)
}

func TestASecondSignalQuitsAndCommitsNothingUnwritten(t *testing.T) {
	w := newWorld(t, 1)
	w.fill()
	p := w.command("consume -g g")
	_, err := p.startPiped().Read(make([]byte, 1))
	w.must(err)
	p.signal(syscall.SIGTERM).signal(os.Interrupt).exits(exitInterrupted)
	if status := w.ok("status -g g --format json").String(); strings.Contains(status, `"sequence"`) {
		t.Errorf("something was committed: %s", status)
	}
}

func TestHeadThatIsStuckOnAPipeEndsAtOneSignal(t *testing.T) {
	w := newWorld(t, 1)
	w.fill()
	p := w.command("head")
	_, err := p.startPiped().Read(make([]byte, 1))
	w.must(err)
	p.signal(os.Interrupt).exits(exitInterrupted)
}

func TestRetriesAreShownAndOnlyHeadGivesUp(t *testing.T) {
	w := newWorld(t, 4)
	w.add(0, "kept")
	heal := w.refuse("GetRecords", "InternalFailure")
	tail := w.start("tail --since oldest -n 1").await("retrying GetRecords")
	w.start("head --timeout 500ms").exits(1, "retrying", "gave up after 500ms")
	heal()
	equal(t, tail.exits(0).out.lines(), "kept")
}

func TestAServerThatNeverAnswersIsNoticed(t *testing.T) {
	w := newWorld(t, 1)
	w.Intercept((*kinesistest.Call).Hang)
	w.start("tail").await("still waiting for Kinesis to answer DescribeStreamSummary").signal(os.Interrupt).exits(0)
	w.fails(1, "shards --timeout 100ms", "is reachable")
}

func TestConsumeServesMetricsAndProbes(t *testing.T) {
	w := newWorld(t, 1)
	w.add(0, "first")
	heal := w.refuse("DescribeStreamSummary", "InternalFailure")
	p := w.start("consume -g g --logging --metrics-level detailed --metrics-addr 127.0.0.1:0").await("serving metrics")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(p.err.String())[1]
	get := func(path string) string {
		reply, err := http.Get("http://" + address + path)
		w.must(err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		w.must(err)
		return reply.Status + " " + string(body)
	}
	contains(t, get("/healthz"), "200 OK")
	contains(t, get("/readyz"), "503")
	heal()
	p.await("first").until("readiness", func() bool { return strings.HasPrefix(get("/readyz"), "200") })
	contains(t, get("/metrics"), "kinshard_consumer_", shardID(0))
	w.fails(1, "consume -g g --metrics-addr "+address, "--metrics-addr")
	p.signal(syscall.SIGTERM).exits(0)
}
