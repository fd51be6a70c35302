import { expect, test } from "vitest";
import { parseUnitStatus } from "../../system/systemd.ts";
import { judgeUnit } from "./index.ts";

const NOW_MS = 100_000;
const upFor = (ms) => `ActiveState=active ActiveEnterTimestampMonotonic=${(NOW_MS - ms) * 1000}`;

test.each([
  [upFor(60_000), { settleMs: 0 }],
  [upFor(300), { settleMs: 700 }],
  [`${upFor(3000)} NRestarts=2`, { fault: "keeps restarting", settleMs: 7000 }],
  [`${upFor(60_000)} NRestarts=2`, { settleMs: 0 }],
  ["ActiveState=inactive Type=oneshot ExecMainExitTimestampMonotonic=5", { settleMs: 0 }],
  ["ActiveState=activating SubState=start", { fault: "is not running (start)", final: false, settleMs: 0 }],
  ["ActiveState=failed SubState=failed", { fault: "is not running (failed)", final: true, settleMs: 0 }],
  ["ActiveState=inactive LoadState=not-found", { fault: "does not exist", final: true, settleMs: 0 }],
])("%s", (properties, expected) => {
  const status = parseUnitStatus(
    `LoadState=loaded NRestarts=0 ActiveEnterTimestampMonotonic=0 ${properties}`.replaceAll(" ", "\n"),
  );
  expect(judgeUnit(status, NOW_MS)).toEqual(expected);
});
