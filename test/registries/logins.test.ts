import { beforeAll, beforeEach, expect, it } from "vitest";
import { pullImage } from "../../agent/system/cri/client.ts";
import { describeLab, registryFields, startRegistry } from "../support/index.ts";
import { criOf, LOGIN, useRuntimes } from "./fixture.ts";

const FAILING = [{ name: "sound", run: "false" }];

describeLab("a registry's login, when the plan that brought it fails", () => {
  const site = useRuntimes(["v17", "v2"]);
  let registry;
  const spec = (login = {}, more = {}, onFailure = "rollback") => ({
    registries: { [registry.host]: { ...registryFields(registry), ...login } },
    images: { prepull: [`${registry.host}/team/app:1`] },
    rollout: { canary: 1, healthTimeout: "1s", onFailure },
    ...more,
  });
  const pulls = () => Promise.all(site.hosts.map((host) => pullImage(`${registry.host}/team/app:2`, criOf(host))));

  beforeAll(async () => {
    registry = await startRegistry(site.lab, { login: LOGIN });
    for (const tag of [1, 2]) await registry.pushImage(`team/app:${tag}`);
  });
  beforeEach(() => site.mustApply(spec()));

  it.each(["rollback", "halt"])("is not taken from the nodes by a plan that dropped it (%s)", async (onFailure) => {
    const dropped = spec({ username: undefined, password: undefined }, { checks: FAILING }, onFailure);
    expect(await site.apply(dropped)).toMatchObject({ exitCode: 1, run: { followedBy: null } });
    if (onFailure === "halt") expect(await site.kkctl("rollback")).toMatchObject({ exitCode: 0 });
    await pulls();
  });

  it.each(["rollback", "halt"])("is not replaced by one that the registry never took (%s)", async (onFailure) => {
    await registry.stop();
    const failed = await site.apply(spec({ password: "mistyped" }, { checks: FAILING }, onFailure));
    await registry.start();
    expect(failed).toMatchObject({ exitCode: 1, run: { changedNodes: 1, followedBy: null } });
    if (onFailure === "halt") expect(await site.kkctl("rollback")).toMatchObject({ exitCode: 0 });
    await pulls();
  });

  it.each(["rollback", "halt"])("is kept on every node if the registry takes it (%s)", async (onFailure) => {
    await registry.stop();
    await site.mustApply(spec({ password: "outdated" }));
    await registry.start();
    await expect(pulls()).rejects.toThrow("401");
    expect(await site.apply(spec({}, { checks: FAILING }, onFailure))).toMatchObject({ exitCode: 1 });
    if (onFailure === "halt") expect(await site.kkctl("rollback")).toMatchObject({ exitCode: 0 });
    await pulls();
  });
});
