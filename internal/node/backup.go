package node

func (n *Node) registerBackup(*life) {}
