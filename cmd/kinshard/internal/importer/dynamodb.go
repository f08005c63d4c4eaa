package importer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinshard/kinshard/cmd/kinshard/internal/stores"
)

// An item holds a row's strings, numbers and booleans as text. A NULL, like an
// absent attribute, is empty.
type item map[string]string

func itemOf(attributes map[string]types.AttributeValue) item {
	it := item{}
	for name, value := range attributes {
		switch value := value.(type) {
		case *types.AttributeValueMemberS:
			it[name] = value.Value
		case *types.AttributeValueMemberN:
			it[name] = value.Value
		case *types.AttributeValueMemberBOOL:
			it[name] = strconv.FormatBool(value.Value)
		}
	}
	return it
}

// number is zero for an attribute that is not a whole number.
func (it item) number(name string) int64 {
	n, _ := strconv.ParseInt(it[name], 10, 64)
	return n
}

type table struct {
	client *dynamodb.Client
	name   string
}

// table takes a table's name or URL.
func (s Source) table(ctx context.Context, location string) (t table, err error) {
	config, err := s.AWS(ctx)
	if err != nil {
		return t, err
	}
	if !strings.Contains(location, "://") {
		location = "dynamodb://" + strings.TrimPrefix(location, "//")
	}
	t.client, t.name, err = stores.DynamoDBTable(config, location)
	return t, err
}

// scan returns all rows, each of which must have the library's key.
func (t table) scan(ctx context.Context, key string) (items []item, err error) {
	pages := dynamodb.NewScanPaginator(t.client, &dynamodb.ScanInput{TableName: &t.name, ConsistentRead: new(true)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, t.explain(err)
		}
		for _, attributes := range page.Items {
			if attributes[key] == nil {
				return nil, fmt.Errorf("the rows of table %q have no %s, so another library wrote them: check --from", t.name, key)
			}
			items = append(items, itemOf(attributes))
		}
	}
	return items, nil
}

// scanLeases is scan for a table that is of no use when empty.
func (s Source) scanLeases(ctx context.Context, location, key string) ([]item, error) {
	t, err := s.table(ctx, location)
	if err != nil {
		return nil, err
	}
	items, err := t.scan(ctx, key)
	if err == nil && len(items) == 0 {
		err = fmt.Errorf("table %q is empty: check --from", t.name)
	}
	return items, err
}

// queryNamespace returns the rows under one of harlow's partition keys.
func (s Source) queryNamespace(ctx context.Context, location, namespace string) (items []item, err error) {
	t, err := s.table(ctx, location)
	if err != nil {
		return nil, err
	}
	pages := dynamodb.NewQueryPaginator(t.client, &dynamodb.QueryInput{
		TableName: &t.name, ConsistentRead: new(true), KeyConditionExpression: new("#namespace = :namespace"),
		ExpressionAttributeNames:  map[string]string{"#namespace": "namespace"},
		ExpressionAttributeValues: map[string]types.AttributeValue{":namespace": &types.AttributeValueMemberS{Value: namespace}},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, t.explain(err)
		}
		for _, attributes := range page.Items {
			items = append(items, itemOf(attributes))
		}
	}
	return items, nil
}

var errNoTable = errors.New("there is no DynamoDB table")

func (t table) explain(err error) error {
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return fmt.Errorf("%w %q in %s: check the name and the region", errNoTable, t.name, t.client.Options().Region)
	}
	return fmt.Errorf("read table %q: %w", t.name, err)
}
