package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kinshard/kinshard"
)

// kinsumerClientLife is how long kinsumer itself counts a silent client, by default.
const kinsumerClientLife = 5 * time.Minute

// readKinsumer leaves inOrder unset: the library reads parents and children at once.
func (s Source) readKinsumer(ctx context.Context, location string, into *Snapshot) error {
	t, err := s.table(ctx, location)
	if err != nil {
		return err
	}
	app := strings.TrimSuffix(t.name, "_checkpoints")
	checkpoints, err := table{t.client, app + "_checkpoints"}.scan(ctx, "Shard")
	if err != nil {
		return err
	}
	if len(checkpoints) == 0 {
		return fmt.Errorf("table %q is empty: check --from", app+"_checkpoints")
	}
	for _, it := range checkpoints {
		switch id, sequence := it["Shard"], it["SequenceNumber"]; {
		case it["Finished"] != "":
			into.rows[id] = finished
		case sequence == "LATEST":
			into.rows[id] = row{unplaced: sequence}
		default: // it hands out aggregates whole
			into.rows[id] = row{Checkpoint: kinshard.Checkpoint{Sequence: sequence, Whole: sequence != ""}}
		}
	}
	into.warn("kinsumer stores what it handed out, not what was processed: if it did not stop cleanly, use \"kinshard reset\" to go back to before it stopped")

	// An idle shard's row is never refreshed, so only the clients show life.
	clients, err := table{t.client, app + "_clients"}.scan(ctx, "ID")
	if errors.Is(err, errNoTable) {
		into.warn("cannot tell whether idle consumers are running: %v", err)
		return nil
	}
	for _, client := range clients {
		into.beats["the client "+client["ID"]] = client["LastUpdate"]
		into.holds(cmp.Or(client["Name"], client["ID"]), "its place as a client", time.Unix(0, client.number("LastUpdate")).Add(kinsumerClientLife))
	}
	return err
}
