import type { Spec } from "../../plan/schema/document.ts";

/** A pattern of publishers' hosts and paths, and where the mirror has what matches. */
type Rule = readonly [key: RegExp, copy: string];

const V3_HOST = "kubernetes-release.pek3b.qingstor.com";
const V4_HOST = "kubekey.pek3b.qingstor.com";
const DOCKER: Rule = [/^download\.docker\.com\/(linux\/static\/.+)$/, "mirrors.aliyun.com/docker-ce/$1"];

const V3: readonly Rule[] = [
  [/^dl\.k8s\.io\/(.+)$/, `${V3_HOST}/$1`],
  [/^github\.com\/((?:containerd\/containerd|opencontainers\/runc|docker\/compose)\/.+)$/, `${V3_HOST}/$1`],
  [/^github\.com\/(?:kubernetes-sigs(?=\/cri-tools\/)|Mirantis|goharbor)\/(.+)$/, `${V3_HOST}/$1`],
  [/^github\.com\/etcd-io\/etcd\/releases\/(.+)$/, `${V3_HOST}/etcd/release/$1`],
  [/^github\.com\/containernetworking\/(.+)$/, "containernetworking.pek3b.qingstor.com/$1"],
  [/^github\.com\/k3s-io\/(.+)\/k3s$/, `${V3_HOST}/$1/linux/amd64/k3s`],
  [/^github\.com\/k3s-io\/(.+)\/k3s-arm64$/, `${V3_HOST}/$1/linux/arm64/k3s`],
  [/^get\.helm\.sh\/(helm-(.+)-(linux-\w+)\.tar\.gz)$/, "kubernetes-helm.pek3b.qingstor.com/$3/$2/$1"],
  DOCKER,
];

/** These give paths below v4's host. It has a chart where the chart's index points, which may be another host. */
const V4: readonly Rule[] = [
  [/^(?:dl\.k8s\.io|get\.helm\.sh|helm\.cilium\.io|kubeovn\.github\.io|openebs\.github\.io)\/.+$/, "$&"],
  [/^github\.com\/(?:containerd|opencontainers|containernetworking|etcd-io|Mirantis|goharbor|docker)\/.+$/, "$&"],
  [/^github\.com\/kubernetes-sigs\/cri-tools\/.+$/, "$&"],
  [/^docs\.tigera\.io\/.+\/(tigera-operator-(.+)\.tgz)$/, "github.com/projectcalico/calico/releases/download/$2/$1"],
  [/^flannel-io\.github\.io\/.+\/flannel-(.+)\.tgz$/, "github.com/flannel-io/flannel/releases/download/$1/flannel.tgz"],
  [
    /^alibaba\.github\.io\/.+\/(hybridnet-(.+)\.tgz)$/,
    "github.com/alibaba/hybridnet/releases/download/helm-chart-$2/$1",
  ],
];

/** Where the plan's KubeKey mirror has a publisher's file. It is undefined for a file that KubeKey never fetches. */
export function mirroredUrl({ downloads }: Spec, key: string): URL | undefined {
  const { kubekeyMirror, baseURL, folder } = downloads;
  // A folder takes the place of every server on the internet.
  if (!kubekeyMirror || (folder !== undefined && !baseURL)) return undefined;
  const copyBy = (rules: readonly Rule[]): string | undefined =>
    rules.flatMap(([pattern, copy]) => (pattern.test(key) ? [key.replace(pattern, copy)] : []))[0];
  const onV4Host = kubekeyMirror === "v4" ? copyBy(V4) : undefined;
  if (onV4Host) return below(baseURL ?? new URL(`https://${V4_HOST}`), onV4Host);
  const copy = copyBy(kubekeyMirror === "v3" ? V3 : [DOCKER]);
  if (copy === undefined) return undefined;
  return baseURL && kubekeyMirror === "v3" ? below(baseURL, copy) : new URL(`https://${copy}`);
}

/** The URL of a path on a server whose own URL may have a path, a login and a query. */
export function below(base: URL, path: string): URL {
  const url = new URL(base);
  url.pathname = `${url.pathname.replace(/\/+$/, "")}/${path}`;
  return url;
}
