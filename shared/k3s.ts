export const K3S_BINARY = "/usr/local/bin/k3s";
export const K3S_CONFIG_FOLDER = "/etc/rancher/k3s";
export const K3S_DATA = "/var/lib/rancher/k3s";
export const K3S_SOCKET = "/run/k3s/containerd/containerd.sock";
export const K3S_ADMIN_KUBECONFIG = `${K3S_CONFIG_FOLDER}/k3s.yaml`;
export const K3S_NODE_KUBECONFIG = `${K3S_DATA}/agent/kubelet.kubeconfig`;

export const K3S_SERVER_UNIT = "k3s.service";
export const K3S_AGENT_UNIT = "k3s-agent.service";

/** What the agent keeps of its own: tokens, and how far the node has got. It goes when the node is reset. */
export const K3S_RECORDS = `${K3S_CONFIG_FOLDER}/kkctl`;
export const K3S_TOKEN_FILE = `${K3S_RECORDS}/token`;
export const K3S_AGENT_TOKEN_FILE = `${K3S_RECORDS}/agent-token`;

/** Settings that count only as a node enters the cluster. They are apart, so that a change of them restarts nothing. */
export const K3S_ENTRY_FILE = `${K3S_CONFIG_FOLDER}/config.yaml.d/10-kkctl-entry.yaml`;
