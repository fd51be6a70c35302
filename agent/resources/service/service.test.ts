import { expect, it } from "vitest";
import { createHost } from "../../host/local-host.ts";
import { service } from "./index.ts";

it("stops waiting for systemd when the run is cancelled", async () => {
  const host = createHost();
  const hanging = Object.assign(createHost(), { tryRun: (_argv, options) => host.tryRun(["sleep", "60"], options) });
  const cancel = new AbortController();
  const observed = service.observe({ unit: "site" }, { host: hanging, signal: cancel.signal });
  cancel.abort(new Error("cancelled"));
  await expect(observed).rejects.toThrow("cancelled");
});
