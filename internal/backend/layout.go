package backend

import (
	"errors"
	"fmt"
	"slices"
)

// A Layout is a valid Config, indexed for the checks that all backends share.
type Layout struct {
	Config
	local    map[int]int
	position []map[int]int // by group, then global rank
}

// NewLayout validates c and copies it. Local is never nil in the result.
func NewLayout(c Config) (*Layout, error) {
	if c.World < 1 {
		return nil, fmt.Errorf("a job needs at least one rank, not %d", c.World)
	}
	c.Local, c.Groups, c.Channels = slices.Clone(c.Ranks()), slices.Clone(c.Groups), slices.Clone(c.Channels)
	local, err := index(c.Local, c.World)
	if err != nil {
		return nil, fmt.Errorf("local ranks: %w", err)
	}
	l := &Layout{Config: c, local: local}
	for g, members := range c.Groups {
		position, err := index(members, c.World)
		if err != nil {
			return nil, fmt.Errorf("group %d: %w", g, err)
		}
		l.Groups[g], l.position = slices.Clone(members), append(l.position, position)
	}
	for _, ch := range c.Channels {
		if l.Position(ch.Group, ch.From) < 0 || l.Position(ch.Group, ch.To) < 0 {
			return nil, fmt.Errorf("a transfer from rank %d to rank %d is outside group %d", ch.From, ch.To, ch.Group)
		}
	}
	return l, nil
}

func index(ranks []int, world int) (map[int]int, error) {
	if len(ranks) == 0 {
		return nil, errors.New("no rank is listed")
	}
	position := make(map[int]int, len(ranks))
	for i, r := range ranks {
		if r < 0 || r >= world {
			return nil, fmt.Errorf("rank %d is outside a world of %d", r, world)
		}
		if _, dup := position[r]; dup {
			return nil, fmt.Errorf("rank %d is listed twice", r)
		}
		position[r] = i
	}
	return position, nil
}

// Position returns a global rank's place in a group, or -1.
func (l *Layout) Position(group, rank int) int {
	if group >= 0 && group < len(l.position) {
		if i, ok := l.position[group][rank]; ok {
			return i
		}
	}
	return -1
}

// CreationOrder returns the groups' indices, sorted by their members.
func (l *Layout) CreationOrder() []int {
	order := make([]int, len(l.Groups))
	for g := range order {
		order[g] = g
	}
	slices.SortStableFunc(order, func(a, b int) int { return slices.Compare(l.Groups[a], l.Groups[b]) })
	return order
}

// A LaneID names a lane. Group is -1 for one that serves all of a rank's groups.
type LaneID struct{ Rank, Group int }

// LaneOf returns the lane for a rank's ops in a group, and whether it is a member.
func (l *Layout) LaneOf(rank, group int) (LaneID, bool) {
	id := LaneID{rank, -1}
	if l.LanePerGroup {
		id.Group = group
	}
	return id, l.Position(group, rank) >= 0
}

// Lanes lists the lanes of the local ranks.
func (l *Layout) Lanes() []LaneID {
	byRank := map[int][]LaneID{}
	for g, members := range l.Groups {
		for _, rank := range members {
			if id, _ := l.LaneOf(rank, g); l.LanePerGroup || byRank[rank] == nil {
				byRank[rank] = append(byRank[rank], id)
			}
		}
	}
	var ids []LaneID
	for _, rank := range l.Local {
		ids = append(ids, byRank[rank]...)
	}
	return ids
}

// FindLane implements Job.Lane for a job that holds its lanes by ID.
func FindLane[L Lane](l *Layout, lanes map[LaneID]L, rank, group int) Lane {
	id, member := l.LaneOf(rank, group)
	if lane, local := lanes[id]; member && local {
		return lane
	}
	return nil
}
