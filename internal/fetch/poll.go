package fetch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinshard/kinshard/internal/stream"
	"github.com/kinshard/kinshard/internal/wire"
)

const (
	// A shard serves 5 calls and 2 MiB a second. Both are used with a small margin.
	behindGap      = 210 * time.Millisecond
	bytesPerSecond = 2 << 20
	marginPercent  = 3
	maxPageBytes   = 10 << 20
	maxLimit       = 10_000
	idleAfter      = 5 * time.Second

	behindAppetite = 4 << 20
	// Until a record has been seen, guess large when behind, because the service
	// charges for all of a reply that is cut, and small at the tip, where replies are short.
	behindGuess = 16 << 10
	tipGuess    = 256
)

// A poller reads a shard with GetRecords.
type poller struct {
	src      *Source
	shardID  string
	iterator string

	next       time.Time     // when the next call may start
	owed       time.Time     // when the call after a probe would have been due
	usual      time.Duration // from a call to the start of its reply, leaning to the quickest
	atTip      bool
	lastRecord time.Time // when the last page with records was asked for
	pageSize   int       // of that page
	recordSize int
}

func newPoller(src *Source, shardID string) *poller {
	return &poller{src: src, shardID: shardID, lastRecord: time.Now()}
}

func (*poller) operations() (open, read string) { return "GetShardIterator", "GetRecords" }
func (p *poller) isOpen() bool                  { return p.iterator != "" }
func (p *poller) close()                        { p.iterator = "" }
func (p *poller) due() time.Time                { return p.next }

func (p *poller) appetite() int {
	if p.atTip {
		return ownBytes + min(4*p.pageSize, behindAppetite)
	}
	return ownBytes + behindAppetite
}

func (p *poller) open(ctx context.Context, at types.StartingPosition) error {
	client := p.src.opts.Client
	p.next = time.Now().Add(behindGap)
	return client.Do(ctx, "GetShardIterator", p.shardID, func(ctx context.Context) error {
		out, err := client.API.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{
			StreamName: client.Name, StreamARN: client.ARN, ShardId: &p.shardID,
			ShardIteratorType: at.Type, StartingSequenceNumber: at.SequenceNumber, Timestamp: at.Timestamp,
		})
		if err != nil {
			return err
		}
		if p.iterator = aws.ToString(out.ShardIterator); p.iterator == "" {
			return errors.New("GetShardIterator: the reply has no iterator")
		}
		return nil
	})
}

func (p *poller) read(ctx context.Context, allowance int) (got page, err error) {
	client, limit, began := p.src.opts.Client, p.limit(allowance), time.Now()
	p.next = began.Add(behindGap)
	in := &kinesis.GetRecordsInput{ShardIterator: aws.String(p.iterator), Limit: aws.Int32(int32(limit)), StreamARN: client.ARN}
	err = client.Do(ctx, "GetRecords", p.shardID, func(ctx context.Context) (err error) {
		got.Page, err = wire.GetRecords(ctx, client.API, in, p.shardID, allowance)
		return err
	})
	if err != nil {
		if class := stream.Classify(err); class != stream.Throttled && class != stream.Transient && class != stream.Denied {
			p.close()
		}
		return page{}, err
	}
	got.asked, p.iterator = began, got.Next
	p.pace(&got, limit)
	return got, nil
}

// limit aims at half the allowance, so that records may double in size before a page is cut.
func (p *poller) limit(allowance int) int {
	guess := behindGuess
	if p.atTip {
		guess = tipGuess
	}
	size := cmp.Or(p.recordSize, int(p.src.recordSize.Load()), guess)
	return min(max(allowance/2/size, 1), maxLimit)
}

// learn notes the size of records, and returns the bytes that the service charged for the page.
func (p *poller) learn(got *page, limit int) (served int) {
	// Some servers report no lag with records left, so a full page is not the tip.
	p.atTip = got.Behind == 0 && !got.Cut && len(got.Records) < limit
	if len(got.Records) == 0 {
		return 0
	}
	served, p.lastRecord, p.pageSize, p.recordSize = got.Served, got.asked, got.Size, got.Size/len(got.Records)
	if got.Cut {
		served = limit * (got.Served / len(got.Records))
		if got.Unread >= 0 {
			served = got.Served + int(min(got.Unread, 2*maxPageBytes))*3/4
		}
		p.recordSize = max(p.recordSize, got.Served/(len(got.Records)+1), served/limit)
	}
	p.src.recordSize.Store(int64(p.recordSize))
	return min(served, maxPageBytes)
}

// pace sets the start of the next call.
func (p *poller) pace(got *page, limit int) {
	probe := p.recordSize == 0 && !p.atTip && len(got.Records) == limit
	debt := time.Duration(p.learn(got, limit)) * time.Second / bytesPerSecond

	gap := p.src.opts.PollInterval
	if !p.atTip {
		gap = min(gap, behindGap)
	} else if got.asked.Sub(p.lastRecord) >= idleAfter {
		gap, p.pageSize = p.src.opts.IdleInterval, 0
	}
	// A first page only shows how large records are. The second follows at once, and the third makes up for it.
	turn := later(got.asked, p.owed).Add(gap)
	if p.owed = (time.Time{}); probe {
		turn, p.owed = got.asked, turn
	}

	// A call that took longer than usual may have been charged that much later.
	took := got.Replied.Sub(got.asked)
	usual := min(took, p.usual)
	if p.usual = usual + (took-usual)/4; usual == 0 {
		p.usual = took
	}
	p.next = later(turn, got.asked.Add(debt+max(debt*marginPercent/100, took-usual)))
}
