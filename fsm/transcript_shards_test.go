package fsm

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// groupRigs is the Raft groups of a split cluster. A line with on= turns to one, and later lines stay there.
type groupRigs struct {
	rigs    map[uint32]*rig
	current uint32
	// backups has a checkpoint of each group, with its log.
	backups map[uint32]*rig
}

func (s *script) group(id uint32) *rig {
	if s.groups.rigs == nil {
		s.groups = groupRigs{rigs: map[uint32]*rig{}, backups: map[uint32]*rig{}}
	}
	if s.groups.rigs[s.groups.current] = s.rig; s.groups.rigs[id] == nil {
		fresh := newRig(s.t, 512)
		fresh.now, fresh.applied = s.now, s.applied
		fresh.do(upgrade())
		s.groups.rigs[id] = fresh
	}
	s.groups.rigs[id].now = s.now
	return s.groups.rigs[id]
}

func (s *script) turnTo(a args) {
	if a.text("on") == "catalog" {
		s.rig, s.groups.current = s.group(shardid.Catalog), shardid.Catalog
	} else if a.HasArg("on") {
		s.rig, s.groups.current = s.group(a.number("on", 0)), a.number("on", 0)
	}
}

// roomsOf reads shard:used:free, in MiB.
func roomsOf(a args) (rooms []*statepb.ShardRoom) {
	for _, text := range a.list("rooms") {
		room := &statepb.ShardRoom{}
		if _, err := fmt.Sscanf(text, "%d:%d:%d", &room.Shard, &room.UsedBytes, &room.FreeBytes); err != nil {
			a.Fatalf(a.t, "%v", err)
		}
		room.UsedBytes, room.FreeBytes = room.UsedBytes<<20, room.FreeBytes<<20
		rooms = append(rooms, room)
	}
	return rooms
}

// fillFrom does the catalog's leader's work, and counts its commands.
func (r *rig) fillFrom(frozen *rig, most int) (commands int) {
	for ; commands < most; commands++ {
		command, err := frozen.NextFill(r.FSM)
		if r.must(err); command == nil {
			break
		}
		r.do(command)
		r.do(command)
	}
	return commands
}

// followAs does a shard's leader's work. It returns how many entries each command had.
func (r *rig) followAs(shard uint32, catalog *rig, most int, connected ...string) (entries []int) {
	for len(entries) < most {
		follow, broadcasts, err := r.Plan().NextFollow(shard, catalog.Plan())
		if r.must(err); follow == nil {
			break
		}
		command := &statepb.Command{Kind: &statepb.Command_FollowCatalog{FollowCatalog: follow}}
		for _, client := range connected {
			if broadcasts != "" {
				command.Connected = append(command.Connected, &statepb.Connected{ClientId: client})
			}
		}
		r.do(command)
		entries = append(entries, len(follow.Entries))
	}
	return entries
}

func (r *rig) addShard(id uint32) {
	plan := &statepb.Place{
		Layout: &statepb.Layout{Version: r.Sharding().Layout.GetVersion()}, Placements: []*statepb.ShardPlacement{{Shard: id, Goal: []string{"n"}}},
	}
	r.do(&statepb.Command{Kind: &statepb.Command_Place{Place: plan}})
	r.do(&statepb.Command{Kind: &statepb.Command_ReportShard{ReportShard: &statepb.ReportShard{Shard: id, Replicas: []string{"n"}}}})
}

func (r *rig) confirmAs(shard uint32, catalog *rig) {
	confirm := &statepb.Command{Kind: &statepb.Command_ConfirmShard{ConfirmShard: &statepb.ConfirmShard{Shard: shard, Revision: r.Sharding().Revision}}}
	for catalog.do(confirm).Unfinished {
		r.t.Log("the confirmation goes on")
	}
}

func (s *script) shards(a args) (lines []string, err error) {
	shard := s.groups.current
	switch a.Cmd {
	case "split":
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_Split{Split: &statepb.Split{Founders: s.Members()}}})
	case "fill":
		return []string{fmt.Sprint(s.fillFrom(s.group(0), int(a.number("commands", 100))), " commands")}, nil
	case "add-shard":
		s.addShard(a.number("id", 0))
	case "follow":
		return []string{fmt.Sprint("entries ", s.followAs(shard, s.group(shardid.Catalog), int(a.number("commands", 100)), a.list("connected")...))}, nil
	case "confirm":
		s.confirmAs(shard, s.group(shardid.Catalog))
	case "use":
		names := &statepb.UseNames{Topic: a.text("topic"), Group: a.text("group"), Lite: a.HasArg("lite")}
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_UseNames{UseNames: names}})
	case "locate":
		location, err := s.Query().Locate(&forwardpb.Use{Topic: a.text("topic"), Group: a.text("group"), Lite: a.HasArg("lite")})
		return []string{fmt.Sprintf("shards=%v revision=%d", location.GetShards(), location.GetRevision())}, err
	case "tie":
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: &apipb.GroupRequest{Name: a.text("group"), Topics: a.list("topics")}}})
	case "note-stray-keys":
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_NoteStrayKeys{NoteStrayKeys: &apipb.Name{Name: a.text("topic")}}})
	case "stray-keys":
		possible, err := s.Query().HasStrayKeys(a.text("topic"))
		return []string{fmt.Sprint(possible)}, err
	case "names":
		return s.names(), nil
	case "back-up":
		backup := newRig(a.t, 512)
		backup.install(s.rig, s.checkpoint())
		s.groups.backups[shard] = backup
	case "restore":
		backup := s.groups.backups[shard]
		backup.now, backup.applied, s.rig = s.now, s.applied, backup
		s.must(s.Close())
		s.snapshot, err = Fork(s.folder, ForkConfig{Manifest: s.snapshot})
		s.open()
		s.forked = true
	case "adopt":
		catalog := s.group(shardid.Catalog)
		orphans, err := s.Plan().Orphans(catalog.Plan())
		return []string{fmt.Sprint("adopted ", catalog.do(&statepb.Command{Kind: &statepb.Command_Adopt{Adopt: &statepb.Adopt{Entries: orphans}}}).Count)}, err
	default:
		return s.scheduleClaims(a)
	}
	return nil, err
}

// names lists a group's topics, groups and tombstones.
func (s *script) names() (lines []string) {
	for _, topic := range s.state.Catalog.Topics.Values() {
		lines = append(lines, fmt.Sprintf("topic %s shards=%v retention=%s", topic.Name, topic.Shards, since(epoch+topic.Config.GetRetentionMs())))
	}
	for _, group := range s.state.Catalog.Groups.Values() {
		line := fmt.Sprintf("group %s max-attempts=%d", group.Name, group.Config.GetMaxAttempts())
		if parent := group.Config.GetLiteParent(); parent != "" {
			line += " lite-parent=" + parent
		}
		lines = append(lines, line)
	}
	for _, tombstone := range s.state.Revisions.Tombstones() {
		lines = append(lines, fmt.Sprintf("deleted %s awaits=%v", tombstone.Name, tombstone.Shards))
	}
	if !s.Settings().GetAutoCreate() {
		lines = append(lines, "auto-create is off")
	}
	return lines
}

func (s *script) scheduleClaims(a args) (lines []string, _ error) {
	claims, command := &statepb.ScheduleClaims{}, &statepb.Command{}
	for _, text := range a.list("claims") {
		name, number, _ := strings.Cut(text, "@")
		generation, _ := strconv.ParseUint(number, 10, 64)
		claims.Claims = append(claims.Claims, &statepb.ScheduleClaim{Name: name, Generation: generation})
	}
	switch a.Cmd {
	case "claim":
		command.Kind = &statepb.Command_ClaimSchedule{ClaimSchedule: &statepb.ScheduleClaim{Name: a.text("name"), Shard: a.number("shard", 0)}}
	case "void":
		command.Kind = &statepb.Command_VoidClaims{VoidClaims: claims}
	case "drop":
		command.Kind = &statepb.Command_DropClaims{DropClaims: claims}
	}
	result, err := s.propose(a, command)
	listed := result.GetClaims()
	if a.Cmd == "drop" {
		listed, _ = state.Read(s.guard.ReadOnly(), func(v *state.View) ([]*statepb.ScheduleClaim, error) { return v.Claims("", 100), nil })
		lines = []string{fmt.Sprint(s.Sharding().Claims, " left")}
	}
	for _, claim := range listed {
		if a.Cmd == "void" {
			lines = append(lines, claim.Name+" is void")
		} else {
			lines = append(lines, fmt.Sprintf("%s@%d on shard %d", claim.Name, claim.Generation, claim.Shard))
		}
	}
	return lines, err
}

// everyGroupAgrees replays each group's log on a new replica. A fork is no command, so that one starts from its snapshot.
func (s *script) everyGroupAgrees() {
	s.group(s.groups.current)
	for _, id := range slices.Sorted(maps.Keys(s.groups.rigs)) {
		group, follower := s.groups.rigs[id], newRig(s.t, 1<<20)
		if group.forked {
			follower.install(group, group.snapshot)
		}
		group.agreesWith(follower)
	}
}
