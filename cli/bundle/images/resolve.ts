import { planArtifacts, type ResolvedImages } from "../../../coordinator/compile/index.ts";
import { listKubeadmImages } from "../../../coordinator/operations/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { archOf } from "../../../shared/values/arch.ts";
import type { Downloader } from "../export/downloads.ts";
import type { Session } from "../session.ts";

/** Asks kubeadm for its images, as the coordinator will: a release that is newer than kkctl may have other tags. */
export async function resolveImages(
  { plan, store, meter, signal }: Session,
  download: Downloader,
): Promise<ResolvedImages> {
  const { kubernetes } = plan.spec;
  const kubeadm = planArtifacts(plan, archOf(process.arch) ?? "amd64").find(({ key }) => key.endsWith("/kubeadm"));
  if (!kubernetes || !kubeadm) return {};
  try {
    if (process.platform !== "linux") throw new Error("it runs only on Linux");
    const { digest, open } = await download(kubeadm);
    if (!(await store.has(digest))) await store.put(digest, open());
    return { kubeadmImages: await listKubeadmImages(store.path(digest), kubernetes.version, signal) };
  } catch (caught) {
    meter.note(`using the built-in image list, as kubeadm gave none: ${messageOf(caught).split("\n")[0]}`);
    return {};
  }
}
