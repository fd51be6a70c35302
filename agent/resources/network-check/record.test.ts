import { expect, it } from "vitest";
import { folderHost } from "../../../test/support/folder-host.ts";
import { networkCheckFacts, networkRecord, recordOutcome } from "./record.ts";

it("keeps a failure while the next check is under way, and until one passes", async () => {
  const host = folderHost();
  await recordOutcome(host, { failure: { message: "no answer", remedy: "Open the port." } });
  await networkRecord.run({ proven: "" }, { host });
  expect((await networkCheckFacts(host)).networkFailure?.message).toContain("no answer");
  await networkRecord.run({ proven: "sha256:a" }, { host });
  expect(await networkCheckFacts(host)).toEqual({ networkProven: "sha256:a" });
  await networkRecord.run({ proven: "" }, { host });
  expect(await networkCheckFacts(host)).toEqual({});
});
