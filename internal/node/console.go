package node

import "net/http"

func (n *Node) mountConsole(*http.ServeMux) {}
