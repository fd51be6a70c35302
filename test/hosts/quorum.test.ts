import { expect, it } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { quorumCheck } from "../../agent/resources/etcd/checks.ts";
import { whyUnhealthy } from "../../agent/system/etcd.ts";
import { describeLab, eventually } from "../support/index.ts";
import { startEtcd } from "./loopback-etcd.ts";

const context = { host: createHost(), signal: new AbortController().signal, log: () => {} };

describeLab("the check before a member of etcd restarts", () => {
  it("holds a member back while the quorum needs it, and lets the broken one be mended", async () => {
    const [first, second, third] = await startEtcd(3);
    const untilHealthy = ({ access }) =>
      eventually(async () => expect(await whyUnhealthy(access, context)).toBeUndefined());
    const check = ({ access }) =>
      quorumCheck.run({ member: { case: "etcd", value: access }, timeoutSeconds: 1 }, context);
    for (const member of [first, second, third]) await untilHealthy(member);
    await check(first);

    await third.stop();
    await untilHealthy(first);
    await expect(check(first)).rejects.toThrow(/no quorum.*m2/);
    await check(third);
  });
});
