import { booleanOf } from "../../plan/read/shape.ts";
import { type Tree, treeOf } from "../../plan/read/tree.ts";
import type { Definition } from "../ansible/inventory.ts";

const OFF = `allow_unsupported_distribution_setup argocd_enabled auto_renew_certificates calico_bpf_enabled
  cephfs_provisioner_enabled cert_manager_enabled cilium_kube_proxy_replacement cilium_l2announcements deploy_netchecker
  disable_host_nameservers docker_container_storage_setup docker_dns_servers_strict docker_iptables_enabled
  dynamic_kubelet_configuration enable_coredns_k8s_endpoint_pod_names enable_coredns_k8s_external
  enable_dual_stack_networks enable_nodelocaldns_secondary etcd_events_cluster_enabled etcd_kubeadm_enabled
  gateway_api_enabled gvisor_enabled helm_enabled ingress_alb_enabled ingress_nginx_enabled kata_containers_enabled
  krew_enabled kube_encrypt_secret_data kube_network_plugin_multus kube_oidc_auth kube_ovn_default_logical_gateway
  kube_ovn_dpdk_enabled kube_ovn_enable_ssl kube_ovn_hw_offload kube_ovn_ic_enable kube_ovn_traffic_mirror
  kube_proxy_remove kube_proxy_strict_arp kube_reserved kube_router_run_service_proxy kube_token_auth kube_vip_enabled
  kube_webhook_authorization kube_webhook_token_auth kube_webhook_token_auth_url_skip_tls_verify
  kubelet_rotate_server_certificates kubernetes_audit local_path_provisioner_enabled local_volume_provisioner_enabled
  metallb_enabled metrics_server_enabled no_proxy_exclude_workers node_feature_discovery_enabled
  nodelocaldns_bind_metrics_host_ip ntp_enabled ntp_manage_config nvidia_accelerator_enabled persistent_volumes_enabled
  podsecuritypolicy_enabled rbd_provisioner_enabled registry_enabled remove_anonymous_access
  remove_default_searchdomains system_reserved volume_cross_zone_attachment`;

const ON = `containerd_use_systemd_cgroup enable_dns_autoscaler enable_nat_default_gateway enable_network_policy
  enable_nodelocaldns ipv4_stack kube_api_anonymous_auth kube_ovn_default_gateway_check kube_ovn_enable_external_vpc
  kube_ovn_enable_lb kube_ovn_enable_np kube_ovn_encap_checksum kube_ovn_ic_autoroute kubelet_authentication_token_webhook
  kubelet_authorization_mode_webhook kubelet_fail_swap_on kubelet_protect_kernel_defaults kubelet_rotate_certificates`;

const serviceAddress = (nth: number): string =>
  `{{ kube_service_addresses | ipaddr('net') | ipaddr(${nth}) | ipaddr('address') }}`;

const VALUES: Readonly<Record<string, unknown>> = {
  bin_dir: "/usr/local/bin",
  calico_cni_name: "k8s-pod-network",
  calico_pool_blocksize: 26,
  cert_management: "script",
  cluster_name: "cluster.local",
  container_manager: "containerd",
  containerd_default_runtime: "runc",
  containerd_oom_score: 0,
  containerd_snapshotter: "overlayfs",
  containerd_state_dir: "/run/containerd",
  containerd_storage_dir: "/var/lib/containerd",
  coredns_k8s_external_zone: "k8s_external.local",
  default_kubelet_config_dir: "{{ kube_config_dir }}/dynamic_kubelet_dir",
  dns_domain: "{{ cluster_name }}",
  dns_mode: "coredns",
  docker_bin_dir: "/usr/bin",
  docker_cgroup_driver: "systemd",
  docker_daemon_graph: "/var/lib/docker",
  docker_image_repo: "docker.io",
  docker_log_opts: "--log-opt max-size=50m --log-opt max-file=5",
  docker_rpm_keepcache: 1,
  dynamic_kubelet_configuration_dir: "{{ kubelet_config_dir | default(default_kubelet_config_dir) }}",
  etcd_data_dir: "/var/lib/etcd",
  etcd_deployment_type: "host",
  event_ttl_duration: "1h0m0s",
  gcr_image_repo: "gcr.io",
  github_image_repo: "ghcr.io",
  ipv6_stack: "{{ enable_dual_stack_networks }}",
  k8s_image_pull_policy: "IfNotPresent",
  krew_root_dir: "/usr/local/krew",
  kube_apiserver_insecure_port: 0,
  kube_apiserver_ip: serviceAddress(1),
  kube_apiserver_port: 6443,
  kube_cert_dir: "{{ kube_config_dir }}/ssl",
  kube_cert_group: "kube-cert",
  kube_config_dir: "/etc/kubernetes",
  kube_image_repo: "registry.k8s.io",
  kube_log_level: 2,
  kube_manifest_dir: "{{ kube_config_dir }}/manifests",
  kube_network_node_prefix: 24,
  kube_network_node_prefix_ipv6: 120,
  kube_network_plugin: "calico",
  kube_override_hostname: "{{ inventory_hostname }}",
  kube_ovn_default_vlan_id: 100,
  kube_ovn_external_address: "8.8.8.8",
  kube_ovn_external_address_ipv6: "2400:3200::1",
  kube_ovn_external_dns: "alauda.cn",
  kube_ovn_ic_dbhost: "127.0.0.1",
  kube_ovn_ic_zone: "kubernetes",
  kube_ovn_network_type: "geneve",
  kube_ovn_node_switch_cidr: "100.64.0.0/16",
  kube_ovn_node_switch_cidr_ipv6: "fd00:100:64::/64",
  kube_ovn_pod_nic_type: "veth_pair",
  kube_ovn_tunnel_type: "geneve",
  kube_ovn_vlan_name: "product",
  kube_owner: "kube",
  kube_pods_subnet: "10.233.64.0/18",
  kube_pods_subnet_ipv6: "fd85:ee78:d8a6:8607::1:0000/112",
  kube_proxy_mode: "ipvs",
  kube_proxy_nodeport_addresses:
    "{%- if kube_proxy_nodeport_addresses_cidr is defined -%}[{{ kube_proxy_nodeport_addresses_cidr }}]{%- else -%}[]{%- endif -%}",
  kube_read_only_port: 0,
  kube_script_dir: "{{ bin_dir }}/kubernetes-scripts",
  kube_service_addresses: "10.233.0.0/18",
  kube_service_addresses_ipv6: "fd85:ee78:d8a6:8607::1000/116",
  kube_token_dir: "{{ kube_config_dir }}/tokens",
  kubeadm_patches_dir: "{{ kube_config_dir }}/patches",
  kubelet_deployment_type: "host",
  kubelet_max_pods: 110,
  loadbalancer_apiserver_healthcheck_port: 8081,
  loadbalancer_apiserver_port: 6443,
  loadbalancer_apiserver_type: "nginx",
  macvlan_interface: "eth1",
  metallb_namespace: "metallb-system",
  metallb_speaker_enabled: "{{ metallb_enabled }}",
  ndots: 2,
  nodelocaldns_health_port: 9254,
  nodelocaldns_ip: "169.254.25.10",
  nodelocaldns_second_health_port: 9256,
  nodelocaldns_secondary_skew_seconds: 5,
  ntp_servers: [0, 1, 2, 3].map((pool) => `${pool}.pool.ntp.org iburst`),
  quay_image_repo: "quay.io",
  resolvconf_mode: "host_resolvconf",
  skydns_server: serviceAddress(3),
  skydns_server_secondary: serviceAddress(4),
};

/**
 * What Kubespray 2.18 to 2.31 takes for a variable that is not set, or has in the sample inventory that nearly every
 * real one is a copy of. The defaults that differ between releases, such as `kube_version`, are not here.
 */
export function defaultsAt(file: string): Map<string, Definition> {
  const all = (names: string, value: boolean): [string, unknown][] => names.split(/\s+/).map((name) => [name, value]);
  const entries = [...all(OFF, false), ...all(ON, true), ...Object.entries(VALUES)];
  return new Map(entries.map(([name, value]) => [name, { name, file, line: 1, value: treeOf(value, 1) }]));
}

/** A text by which two values can be compared, however their flags and templates are spelt. */
export function fingerprint(tree: Tree | undefined): string {
  if (tree?.kind === "list") return JSON.stringify(tree.items.map(fingerprint));
  if (tree?.kind === "mapping")
    return JSON.stringify([...tree.entries].map(([key, { value }]) => [key, fingerprint(value)]).sort());
  if (!tree?.text.includes("{{")) return tree ? String(booleanOf(tree) ?? tree.text) : "";
  // Later releases spell the same templates with a filter's full name, and for the ranges of both families.
  return tree.text
    .replace(/\s|ansible\.utils\./g, "")
    .replace("kube_service_subnets.split(',')|first", "kube_service_addresses");
}
