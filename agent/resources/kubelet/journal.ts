import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import type { ReadContext } from "../resource.ts";
import { journalOf } from "../service/systemd.ts";

/** More than one start takes, as a kubelet that systemd has brought back has buried its last words already. */
const LINES_READ = 400;
const LINES_QUOTED = 8;
const LAST_WORDS = /"command failed"|"Failed to start ContainerManager"|^(F\d{4} |Error: |panic: )/;

/** Why the kubelet last exited, or else the end of its journal. */
export async function kubeletLastWords(context: ReadContext, sinceMs: number, unit = KUBELET_UNIT): Promise<string[]> {
  const lines = await journalOf(unit, context, sinceMs, LINES_READ);
  const reason = lines.findLast((line) => LAST_WORDS.test(line));
  return reason === undefined ? lines.slice(-LINES_QUOTED) : [reason];
}
