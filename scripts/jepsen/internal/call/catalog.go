package call

// CreateTopic is refused with Exists if the name is in use.
type CreateTopic struct {
	Topic  string `json:"topic"`
	Shards int    `json:"shards,omitempty"`
}

// DeleteTopic is refused with Missing if there is no such topic.
type DeleteTopic struct {
	Topic string `json:"topic"`
}

// DeleteGroup is refused with Missing if there is no such group.
type DeleteGroup struct {
	Group string `json:"group"`
}
