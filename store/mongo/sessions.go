package mongo

import (
	"context"
	"sync"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// sessions holds the idle sessions of InTx. Another worker may kill a session
// that a transaction has noted, even much later, so the client's own pool must
// not lend it to the user's other work.
type sessions struct {
	mu   sync.Mutex
	idle []*mongo.Session
}

func (s *sessions) take(client *mongo.Client) (*mongo.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.idle) - 1; last >= 0 {
		session := s.idle[last]
		s.idle = s.idle[:last]
		return session, nil
	}
	return client.StartSession()
}

// release keeps a session whose commit erased its note. Any other is dropped
// without EndSession, and expires on the server.
func (s *sessions) release(ctx context.Context, session *mongo.Session, committed bool) {
	// An empty transaction sends nothing, and frees the connection that the last
	// one pinned behind a load balancer.
	if session.StartTransaction(durable) == nil && session.AbortTransaction(ctx) == nil && committed {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.idle = append(s.idle, session)
	}
}

func (s *sessions) end() {
	s.mu.Lock()
	idle := s.idle
	s.idle = nil
	s.mu.Unlock()
	for _, session := range idle {
		session.EndSession(context.Background())
	}
}
