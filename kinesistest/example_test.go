package kinesistest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinshard/kinshard/kinesistest"
)

func ExampleServer_Intercept() {
	srv := kinesistest.NewServer(kinesistest.Config{})
	defer srv.Close()
	if err := srv.CreateStream("orders", 1); err != nil {
		log.Print(err)
		return
	}
	srv.Intercept(func(call *kinesistest.Call) error {
		if call.Op == "PutRecords" {
			call.Entries[0].ErrorCode = "InternalFailure"
		}
		return nil
	})

	out, err := srv.Client().PutRecords(context.Background(), &kinesis.PutRecordsInput{
		StreamName: new("orders"),
		Records: []types.PutRecordsRequestEntry{
			{PartitionKey: new("a"), Data: []byte("first")},
			{PartitionKey: new("b"), Data: []byte("second")},
		},
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("failed:", *out.FailedRecordCount)
	for _, record := range srv.Records("orders") {
		fmt.Printf("stored: %s\n", record.Data)
	}
	// Output:
	// failed: 1
	// stored: second
}
