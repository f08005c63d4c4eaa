package importer

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
)

var (
	// errBadURL stands in for a parser's own error, which may quote a password.
	errBadURL = errors.New("the source's URL is not valid: check its parameters, and percent-encode special characters in a password")

	// Names go into the query unquoted, as harlow's do, so that the server folds their case alike.
	tableName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$`)
	globChars = regexp.MustCompile(`[*?\[\]\\]`)
)

// cutParameter parses a URL and takes one parameter out of it.
func cutParameter(location, name string) (*url.URL, string, error) {
	parsed, err := url.Parse(location)
	// A bare delimiter in a password would make the rest of it pass for something else.
	if err != nil || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return nil, "", errBadURL
	}
	query := parsed.Query()
	value := query.Get(name)
	query.Del(name)
	parsed.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return parsed, value, nil
}

func cutTable(location string) (*url.URL, string, error) {
	parsed, table, err := cutParameter(location, "table")
	if err == nil && !tableName.MatchString(table) {
		err = errors.New("add ?table=NAME to the source's URL, with a name of letters, digits and underscores")
	}
	return parsed, table, err
}

func harlowPostgres(ctx context.Context, location, namespace string) (map[string]string, error) {
	parsed, table, err := cutTable(location)
	if err != nil {
		return nil, err
	}
	config, err := pgx.ParseConfig(parsed.String())
	if err != nil {
		return nil, errBadURL
	}
	return queryPairs(ctx, stdlib.OpenDB(*config), "SELECT shard_id, sequence_number::text FROM "+table+" WHERE namespace = $1", namespace)
}

func harlowMySQL(ctx context.Context, location, namespace string) (map[string]string, error) {
	parsed, table, err := cutTable(location)
	if err != nil {
		return nil, err
	}
	config, err := mysql.ParseDSN(fmt.Sprintf("tcp(%s)/%s?%s", parsed.Host, url.PathEscape(strings.TrimPrefix(parsed.Path, "/")), parsed.RawQuery))
	if err != nil || parsed.Query().Has("password") {
		return nil, errBadURL
	}
	config.User, config.Logger = parsed.User.Username(), new(mysql.NopLogger)
	config.Passwd, _ = parsed.User.Password()
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errBadURL
	}
	return queryPairs(ctx, sql.OpenDB(connector), "SELECT shard_id, CAST(sequence_number AS CHAR) FROM "+table+" WHERE namespace = ?", namespace)
}

// queryPairs runs one query for two columns, and closes db.
func queryPairs(ctx context.Context, db *sql.DB, query, argument string) (map[string]string, error) {
	defer db.Close()
	rows, err := db.QueryContext(ctx, query, argument)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	pairs := map[string]string{}
	for rows.Next() {
		var key, value sql.NullString
		if err := rows.Scan(&key, &value); err != nil {
			return nil, err
		}
		pairs[key.String] = value.String
	}
	return pairs, rows.Err()
}

func isRedis(location string) bool {
	return strings.HasPrefix(location, "redis://") || strings.HasPrefix(location, "rediss://")
}

func withRedis(location string, use func(redis.UniversalClient) error) error {
	parsed, cluster, err := cutParameter(location, "cluster")
	if err != nil {
		return err
	}
	var client redis.UniversalClient
	if cluster == "true" {
		options, err := redis.ParseClusterURL(parsed.String())
		if err != nil {
			return errBadURL
		}
		client = redis.NewClusterClient(options)
	} else {
		options, err := redis.ParseURL(parsed.String())
		if err != nil {
			return errBadURL
		}
		client = redis.NewClient(options)
	}
	defer client.Close()
	return use(client)
}

// redisStrings returns the values whose keys have a prefix, by the rest of the key.
func redisStrings(ctx context.Context, location, prefix string) (map[string]string, error) {
	values := map[string]string{}
	var mu sync.Mutex
	scan := func(ctx context.Context, node *redis.Client) error {
		keys := node.Scan(ctx, 0, globChars.ReplaceAllString(prefix, `\$0`)+"*", 10_000).Iterator()
		for key := range keys.Vals(ctx) {
			value, err := node.Get(ctx, key).Result()
			if err != nil {
				return err
			}
			mu.Lock()
			values[strings.TrimPrefix(key, prefix)] = value
			mu.Unlock()
		}
		return keys.Err()
	}
	return values, withRedis(location, func(client redis.UniversalClient) error {
		if cluster, ok := client.(*redis.ClusterClient); ok {
			return cluster.ForEachMaster(ctx, scan)
		}
		return scan(ctx, client.(*redis.Client))
	})
}
