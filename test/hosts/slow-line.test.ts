import { createServer, request as forward } from "node:http";
import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, startRegistry } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

describeLab("a node on a poor line", () => {
  let lab, host, agent, registry;

  beforeAll(async () => {
    lab = await createLab();
    [host, registry] = await Promise.all([lab.up("n1", { variant: "containerd" }), startRegistry(lab)]);
    [agent] = await Promise.all([startLabAgent(lab, host), registry.pushImage("team/app:1")]);
  });
  afterAll(async () => {
    agent?.close();
    await lab?.destroy();
  });

  it("pulls an image whose registry fails once with a 502, and gives up on one that it lacks", async () => {
    const fromContainerd: string[] = [];
    const gateway = createServer((request, response) => {
      const { method, url: path, headers } = request;
      if (headers["user-agent"].startsWith("containerd/") && fromContainerd.push(path) === 1) {
        return response.writeHead(502).end();
      }
      forward({ host: "127.0.0.1", port: behind.port, method, path, headers }, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      ).end();
    });
    const [behind, { port }] = [await lab.forward(lab.address, registry.port), await lab.listen(gateway)];
    const authority = `${lab.address}:${port}`;
    await host.exec(["mkdir", "-p", `/etc/containerd/certs.d/${authority}`]);
    await host.writeFile(`/etc/containerd/certs.d/${authority}/hosts.toml`, `server = "http://${authority}"\n`);
    const pull = (name) => ({
      id: `image:${name}`,
      kind: { case: "image", value: { ref: `${authority}/${name}`, route: [{ authority, plainHttp: true }] } },
    });
    await agent.apply([{ id: "containerd", kind: { case: "containerd", value: {} } }, pull("team/app:1")]);
    expect(await host.output("ctr -n k8s.io images ls -q")).toContain(`${authority}/team/app:1`);
    expect((await agent.run([pull("team/none:1")])).failure.code).toBe("pull-failed");
    expect(fromContainerd.filter((path) => path.includes("team/none"))).toHaveLength(1);
  });

  it("reaches a registry that takes a second to connect, and whose other address has no route", async () => {
    await host.exec(`printf '%s slow.test\\n' ${lab.address} 2001:db8::1 >>/etc/hosts`);
    // Each connection loses its first packet, which is sent again after a second.
    await host.exec(
      `iptables -A OUTPUT -p tcp --syn --dport ${registry.port} -m statistic --mode nth --every 2 --packet 0 -j DROP`,
    );
    const route = [{ authority: `slow.test:${registry.port}`, plainHttp: true }];
    const { results } = await agent.client.probeRegistries({ probes: [{ route }] });
    expect(results[0].attempts).toMatchObject([{ cause: "" }]);
  });
});
