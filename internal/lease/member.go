package lease

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/kinshard/kinshard/internal/plan"
	"github.com/kinshard/kinshard/store"
)

// ErrEvicted means that the member's item is gone. Its id is never used again.
var ErrEvicted = errors.New("evicted: the other workers saw no heartbeat for a LeaseTimeout")

// profile is what a worker says of itself when it joins.
type profile struct {
	Name         string   `json:"name"`
	LeaseTimeout duration `json:"lease"`
	DrainTimeout duration `json:"drain"`
	Reads        int      `json:"reads"`
	MaxShards    int      `json:"maxShards,omitempty"`
}

func profileOf(m plan.Member) profile {
	return profile{m.Name, duration(m.LeaseTimeout), duration(m.DrainTimeout), m.Format, m.MaxShards}
}

func (p profile) member() plan.Member {
	return plan.Member{
		Name: p.Name, LeaseTimeout: time.Duration(p.LeaseTimeout), DrainTimeout: time.Duration(p.DrainTimeout),
		Format: p.Reads, MaxShards: p.MaxShards,
	}
}

type memberBody struct {
	header
	profile
	Beat int64 `json:"beat"`
	// Time is for people. The protocol compares no clocks.
	Time time.Time `json:"time"`
}

// Presence is a member item.
type Presence struct {
	plan.Member
	LastBeat time.Time     // by the member's own clock
	Version  store.Version // zero if the item is gone
}

// ReadMember returns a member's item.
func (it *Items) ReadMember(ctx context.Context, id string) (Presence, error) {
	var body memberBody
	version, err := it.get(ctx, it.memberKey(id), &body)
	return Presence{body.member(), body.Time, version}, err
}

// Evict deletes a member's item if it is still at version.
func (it *Items) Evict(ctx context.Context, id string, version store.Version) error {
	return it.delete(ctx, it.memberKey(id), version)
}

func (it *Items) memberKey(id string) string { return it.groupFolder + memberPrefix + id }

// Roster is the versions of the group item and the member items.
type Roster struct {
	Group   store.Version
	Members map[string]store.Version
}

// ReadRoster lists the group and member items.
func (it *Items) ReadRoster(ctx context.Context) (Roster, error) {
	versions, err := it.list(ctx, it.groupFolder)
	roster := Roster{versions[groupName], make(map[string]store.Version, len(versions))}
	for name, version := range versions {
		if id, ok := strings.CutPrefix(name, memberPrefix); ok {
			roster.Members[id] = version
		}
	}
	return roster, err
}

// Matches reports whether the group's members are those that have an item.
func (r Roster) Matches(g *Group) bool {
	for id := range g.Members {
		if r.Members[id] == "" {
			return false
		}
	}
	return len(r.Members) == len(g.Members)
}

// Member writes one member item, from its creation to its eviction or leaving.
// It is for one goroutine.
type Member struct {
	ID string

	items   *Items
	body    memberBody
	version store.Version
	stale   bool  // version may be out of date
	joined  int64 // the first beat that was acknowledged
}

// NewMember returns a member with a new id. Its first Beat creates its item.
func (it *Items) NewMember(self plan.Member) *Member {
	return &Member{ID: randomID(), items: it, body: memberBody{profile: profileOf(self)}}
}

// Beat writes the member's item and then lists the roster.
func (m *Member) Beat(ctx context.Context) (Roster, error) {
	err := m.write(ctx)
	if errors.Is(err, store.ErrConflict) {
		err = m.write(ctx)
	}
	if err != nil {
		return Roster{}, err
	}
	roster, err := m.items.ReadRoster(ctx)
	if err == nil && roster.Members[m.ID] == "" {
		err = ErrEvicted
	}
	return roster, err
}

func (m *Member) write(ctx context.Context) error {
	if m.stale {
		var stored memberBody
		version, err := m.items.get(ctx, m.items.memberKey(m.ID), &stored)
		if err != nil {
			return err
		}
		// An earlier beat than the first acknowledged one is a creation that landed
		// late, after an eviction.
		if stored.Beat < m.joined {
			return ErrEvicted
		}
		m.version, m.body.unknown = version, stored.unknown
	}
	m.body.Beat++
	m.body.Time = time.Now().UTC()
	version, err := m.items.put(ctx, m.items.memberKey(m.ID), &m.body, m.version)
	if m.stale = err != nil; m.stale {
		return err
	}
	if m.version = version; m.joined == 0 {
		m.joined = m.body.Beat
	}
	return nil
}

// Leave deletes the member's item, which voids every lease that it holds.
func (m *Member) Leave(ctx context.Context) error {
	return m.items.persist(ctx, "Beat", "", func() error {
		stored, err := m.items.ReadMember(ctx, m.ID)
		if err != nil || stored.Version == "" {
			return err
		}
		return m.items.Evict(ctx, m.ID, stored.Version)
	})
}
