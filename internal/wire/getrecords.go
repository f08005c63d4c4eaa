package wire

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// GetRecords makes one call for a shard. It stops reading the reply before the
// record that would take the page's Size past allowance, but keeps at least one.
func GetRecords(ctx context.Context, api *kinesis.Client, in *kinesis.GetRecordsInput, shardID string, allowance int) (Page, error) {
	var page Page
	_, err := api.GetRecords(ctx, in, takingBody(func(body io.ReadCloser, length int64) (err error) {
		defer body.Close()
		replied := time.Now()
		page, err = decodePage(body, length, iteratorMember, shardID, allowance)
		page.Replied = replied
		return err
	}))
	return page, err
}

// takingBody makes a call hand the body of a successful reply to take, which
// must close it. The SDK sees an empty reply; left with the body, it would read it to the end.
func takingBody(take func(body io.ReadCloser, length int64) error) func(*kinesis.Options) {
	return func(o *kinesis.Options) { o.Protocol = &bodyTaker{o.Protocol, take} }
}

type bodyTaker struct {
	smithyhttp.ClientProtocol
	take func(body io.ReadCloser, length int64) error
}

func (p *bodyTaker) DeserializeResponse(ctx context.Context, schema *smithy.OperationSchema, types *smithy.TypeRegistry, reply *smithyhttp.Response, out smithy.Deserializable) error {
	if reply.StatusCode/100 != 2 {
		return p.ClientProtocol.DeserializeResponse(ctx, schema, types, reply, out)
	}
	body := reply.Body
	reply.Body = http.NoBody
	if err := p.take(body, reply.ContentLength); err != nil {
		return &smithy.DeserializationError{Err: err}
	}
	return nil
}

// HasInitialEventMessage keeps the SDK from looking for one in the empty reply.
func (*bodyTaker) HasInitialEventMessage() bool { return false }

// DeserializeEventMessage ends the SDK's own event loop at once.
func (*bodyTaker) DeserializeEventMessage(*smithy.Schema, *smithy.TypeRegistry, io.Reader) (smithy.Deserializable, error) {
	return nil, io.EOF
}
