package kinesistest

import (
	"reflect"
	"testing"
)

const compactPut = `{"Records":[{"Data":"aGk=","ExplicitHashKey":"1","PartitionKey":"é"},{"Data":""}],"StreamName":"s"}`

func TestTheScannerTakesWhatSDKsWrite(t *testing.T) {
	if _, ok := scanPutRecords([]byte(compactPut)); !ok {
		t.Error("the scanner gave up")
	}
}

func FuzzTheScannerAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		compactPut, `{"Records":[{"PartitionKey":"a\"b"}]}`, `{"Records":[{"Data":"a\/k="}]}`, `{"Records":[{"Data":"aGk="},]}`,
		`{"Records":[{"Data":"aGk="}],"Records":[{"PartitionKey":"k"}]}`, "{\"Records\":[{\"Data\":\"aG\nk=\"}]}", "{\"StreamARN\":\"\xff\"}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, ok := scanPutRecords(body)
		if !ok {
			return
		}
		want, err := unmarshalRequest("PutRecords", body)
		if err != nil {
			t.Fatalf("the scanner took a bad request: %v", err)
		}
		if want.Records = nil; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
