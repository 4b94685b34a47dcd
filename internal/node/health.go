package node

import "net/http"

func (n *Node) registerHealth(*life) {}

func (n *Node) mountStopCheck(*http.ServeMux) {}
