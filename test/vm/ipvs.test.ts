import { afterAll, beforeAll, expect, it } from "vitest";
import {
  createLab,
  describeLab,
  eventually,
  LabCluster,
  startRegistry,
  VERSIONS,
  webPod,
  webService,
} from "../support/index.ts";

const PATIENTLY = { timeout: 5 * 60_000, interval: 5000 };
const NODE_PORT = 30080;
const [CLUSTER_IP, CLUSTER_IPV6] = ["10.233.0.80", "fd00:2::80"];
/** An administrator's address, at which a Service has a port too. */
const VIP = "10.99.0.200";
const OWN_SERVICES = `-A -t ${VIP}:443 -s rr
-a -t ${VIP}:443 -r 10.99.0.201:443 -m -w 1
-A -t ${VIP}:${NODE_PORT} -s wrr
-A -f 7 -s rr`;

/** An IPv4 address and a port, as /proc/net/ip_vs writes them. */
const inHex = (address, port) =>
  `${Buffer.from(address.split(".").map(Number)).toString("hex")}:${port.toString(16).padStart(4, "0")}`.toUpperCase();

// The tests share one host and run in order.
describeLab("kube-proxy's IPVS mode", () => {
  let lab, host, cluster;
  const table = () => host.output("cat /proc/net/ip_vs");
  const ownServices = () => host.output("ipvsadm --save --numeric | sort");

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const virtual = { kernelArguments: ["systemd.mask=ipvsadm.service"] }; // so that only kkctl loads the modules
    host = await lab.up("v1", { virtual, variant: "containerd", packages: ["ipvsadm", "ipset"] });
    const kubernetes = {
      readyTimeout: "10m",
      network: {
        cniVersion: undefined,
        podCIDR: "10.233.64.0/18,fd00:1::/56",
        serviceCIDR: "10.233.0.0/18,fd00:2::/112",
      },
      kubeProxy: { config: { mode: "ipvs", conntrack: undefined, ipvs: { excludeCIDRs: [`${VIP}/32`] } } },
    };
    const nodes = { v1: { internalAddressV6: host.address6 } };
    cluster = new LabCluster(lab, { hosts: [host], kubernetes: true, registry, nodes, spec: { kubernetes } });
  });
  afterAll(() => lab?.destroy());

  it("serves the cluster's Services from the kernel's table", async () => {
    expect(await host.exists("/proc/net/ip_vs")).toBe(false);
    await cluster.apply();
    const service = webService("server");
    Object.assign(service.spec, {
      type: "NodePort",
      ports: [{ port: 8080, nodePort: NODE_PORT }],
      ipFamilyPolicy: "RequireDualStack",
      clusterIP: CLUSTER_IP,
      clusterIPs: [CLUSTER_IP, CLUSTER_IPV6],
      externalIPs: [VIP],
    });
    await eventually(() => cluster.create(webPod("client", "v1"), webPod("server", "v1"), service), PATIENTLY);
    const name = "server.default.svc.cluster.local";
    // The last is a pod that asks itself.
    for (const [pod, target] of [
      ["client", name],
      ["client", CLUSTER_IP],
      ["client", `[${CLUSTER_IPV6}]`],
      ["server", CLUSTER_IP],
    ]) {
      const ask = ["exec", pod, "--", "wget", "-qO-", "-T10", `http://${target}:8080`];
      await eventually(async () => expect(await cluster.kubectl(ask)).toBe("server"), PATIENTLY);
    }

    const found = await table();
    const served = [
      inHex("10.233.0.1", 443),
      inHex(CLUSTER_IP, 8080),
      inHex(VIP, 8080),
      inHex(host.address, NODE_PORT),
    ];
    for (const entry of served) expect(found).toContain(`TCP  ${entry} rr`);
    expect(found).toMatch(/^UDP {2}0AE900..:0035 rr/m);
    expect(found).toContain("TCP  [fd00:0002:0000:0000:0000:0000:0000:0080]:1F90 rr");
  });

  it("has the modules loaded at boot, and nothing to change", async () => {
    const atBoot = (await host.output("systemd-analyze cat-config modules-load.d")).split("\n");
    expect(atBoot).toEqual(expect.arrayContaining(["ip_vs", "ip_vs_rr", "ip_vs_wrr", "ip_vs_sh", "nf_conntrack"]));
    const { stdout } = await cluster.apply({}, "-o", "json");
    expect(JSON.parse(stdout).run.changedNodes).toBe(0);
  });

  it("leaves only an administrator's virtual services and IP sets after a reset", async () => {
    await host.exec("ipvsadm --restore && ipset create blocked hash:ip", { input: `${OWN_SERVICES}\n` });
    expect(await host.output("ipset list -name")).toContain("KUBE-6-CLUSTER-IP");

    const { exitCode, stderr } = await cluster.kkctl("reset", "--confirm", "lab");
    expect(exitCode, stderr).toBe(0);
    expect((await ownServices()).split("\n").sort()).toEqual(OWN_SERVICES.split("\n").sort());
    expect(await host.output("ipset list -name")).toBe("blocked");
    expect(await host.output("ls /sys/class/net")).not.toContain("kube-ipvs0");
    expect(await host.output("ls /etc/modules-load.d")).not.toContain("kkctl");
  });
});
