import { createServer } from "node:http";
import { create } from "@bufbuild/protobuf";
import { expect, it, onTestFinished } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { probeRegistries } from "../../agent/proof/prove.ts";
import { ProbeRegistriesRequestSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import { loopback, startRegistry, tempDir } from "../support/index.ts";

it("goes on from a silent mirror only for a containerd that would", async () => {
  const [silent, registry] = await Promise.all([loopback().listen(createServer(() => {})), startRegistry(loopback())]);
  onTestFinished(() => Promise.all([silent.close(), registry.stop()]));
  await registry.pushImage("app:1");
  const route = [silent, registry].map(({ port }) => ({ authority: `127.0.0.1:${port}`, plainHttp: true }));
  const attemptsFor = async (containerdVersion) => {
    const probes = [{ image: "app.test/app:1", route }];
    const request = create(ProbeRegistriesRequestSchema, { probes, containerdVersion });
    const context = { host: createHost(tempDir()), signal: AbortSignal.timeout(100_000) };
    return (await probeRegistries(request, context))[0].attempts;
  };
  expect(await Promise.all(["2.2.0", "2.3.0"].map(attemptsFor))).toMatchObject([
    [{ cause: "registry-timeout", endsPull: true }],
    [{ cause: "registry-timeout", endsPull: false }, { cause: "" }],
  ]);
});
