import { writeFile } from "node:fs/promises";
import { basename } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { kubekeyFile } from "../adoption/kubekey-file.ts";
import { DOCKER_FOR_PODS, SHARED_DISK } from "../lab/plan.ts";
import { askingDuring, PATIENTLY, runtimesOf, startReplicas } from "../support/docker-cluster.ts";
import {
  createLab,
  eventually,
  kubernetesImages,
  LabCluster,
  labPlan,
  VERSIONS,
  webPodSpec,
} from "../support/index.ts";
import { allowTimeDaemons } from "../support/time.ts";
import { copyImage, describeUpstream, privateRegistry, upstreamDownloads } from "./folder.ts";

const CRI_DOCKERD = "github.com/Mirantis/cri-dockerd/releases/download/v0.3.21/cri-dockerd-0.3.21.amd64.tgz";
const DNS_CACHE = "registry.k8s.io/dns/k8s-dns-node-cache:1.26.4";
const OPENEBS = ["docker.io/openebs/provisioner-localpv:3.3.0", "docker.io/openebs/linux-utils:3.3.0"];

// The tests share one cluster and run in order.
describeUpstream(
  "a KubeKey file with Docker, storage, DNS and time",
  { files: [CRI_DOCKERD], images: [DNS_CACHE, ...OPENEBS] },
  () => {
    let lab, cluster, hosts, registry, folder, busybox;

    /** Runs a command on KubeKey's file, with an overlay that has only the lab's settings. */
    async function kkctl(command, containerManager) {
      const file = await kubekeyFile(lab, hosts, {
        kubernetes: { containerManager, nodelocaldns: true },
        etcd: { type: "kubeadm" },
        system: { ntpServers: ["node1"], timezone: "Asia/Shanghai" },
        dns: { dnsEtcHosts: "192.0.2.40 db.example.test\n" },
        storage: { openebs: { basePath: "/data/volumes" } },
        registry: {
          privateRegistry: registry.host,
          auths: { [registry.host]: { ...registry.options.login, caFile: registry.ca } },
        },
      });
      const dns = { corefile: undefined, nodeLocal: { image: DNS_CACHE } };
      const kubernetes = {
        version: undefined,
        dns,
        pause: { imageTag: "3.10.1" },
        kubelet: { config: SHARED_DISK },
      };
      const own = { nodes: undefined, ssh: undefined, downloads: { folder }, files: DOCKER_FOR_PODS.files, kubernetes };
      const docker = containerManager === "docker" ? { criDockerdVersion: "v0.3.21" } : undefined;
      const spec = { ...own, docker, runtime: containerManager };
      const { path, yaml } = await labPlan(lab, { name: "sample", hosts, kubernetes: true, spec });
      const overlay = parse(yaml);
      await writeFile(path, stringify({ ...overlay, spec: { ...overlay.spec, runtime: undefined } }));
      const { exitCode, stdout, stderr } = await cluster.kkctl(command, `${file},${path}`);
      expect(exitCode, stdout + stderr).toBe(0);
    }

    const inPod = (script) =>
      eventually(() => cluster.kubectl(["exec", "deployment/writer", "--", "sh", "-c", script]), PATIENTLY);
    const lookUp = () => inPod("nslookup -type=a db.example.test.");
    const FROM_CACHE = /^Server:\s+169\.254\.25\.10\n.*Address: 192\.0\.2\.40/s;

    beforeAll(async () => {
      lab = await createLab({ cluster: true });
      [registry, folder] = await Promise.all([privateRegistry(lab, OPENEBS), upstreamDownloads(lab)]);
      // These are the names that KubeKey pushes.
      await copyImage(lab, DNS_CACHE, registry, `kubesphere/${basename(DNS_CACHE)}`);
      for (const image of await kubernetesImages(VERSIONS.kubernetes))
        await registry.addImage(`kubesphere/${basename(image.source)}`, image);
      busybox = `${registry.host}/library/busybox:stable`;
      hosts = await Promise.all(["node1", "node2"].map((name) => lab.up(name, { variant: "docker" })));
      for (const host of hosts) {
        await allowTimeDaemons(host);
        // A lab host has no dummy module. The cache takes any link that has the name of its own, and deletes it as it ends.
        await host.exec("systemd-run sh -c 'while :; do ip link add nodelocaldns type bridge 2>&-; sleep 1; done'");
      }
      cluster = new LabCluster(lab, { hosts });
    });

    afterAll(() => lab?.destroy());

    it("builds a cluster in which a pod writes to a claim, and resolves a listed host through the cache", async () => {
      await kkctl("apply", "docker");
      expect(await runtimesOf(cluster)).toEqual(["docker", "docker"]);
      expect(await hosts[1].output("chronyc -c sources; date +%z")).toMatch(
        new RegExp(`^\\^,\\*,${hosts[0].address},.*\n\\+0800`),
      );

      const spec = webPodSpec({ volumes: [{ name: "data", persistentVolumeClaim: { claimName: "data" } }] });
      Object.assign(spec.containers[0], { image: busybox, volumeMounts: [{ name: "data", mountPath: "/data" }] });
      const labels = { app: "writer" };
      await cluster.create(
        {
          apiVersion: "v1",
          kind: "PersistentVolumeClaim",
          metadata: { name: "data" },
          spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Mi" } } },
        },
        {
          apiVersion: "apps/v1",
          kind: "Deployment",
          metadata: { name: "writer" },
          spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
        },
      );
      await inPod("echo kept >/data/file");
      const onDisk = await Promise.all(
        hosts.map((host) => host.output("cat /data/volumes/*/file 2>/dev/null || true")),
      );
      expect(onDisk.join("")).toBe("kept");
      expect(await lookUp()).toMatch(FROM_CACHE);
      await kkctl("diff", "docker");
    });

    it("moves to containerd while a Service keeps answering, and keeps the volume and the names", async () => {
      const url = await startReplicas(cluster, busybox);
      const answers = await askingDuring(hosts[1], url, () => kkctl("apply", "containerd"));
      expect(await runtimesOf(cluster)).toEqual(["containerd", "containerd"]);
      expect(new Set(answers)).toEqual(new Set(["ok"]));
      expect(await inPod("cat /data/file")).toBe("kept");
      expect(await lookUp()).toMatch(FROM_CACHE);
      await kkctl("diff", "containerd");
    });
  },
);
