package metrics

// OneIf converts a boolean to a gauge value.
func OneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
