import { KkError } from "../../../shared/errors.ts";

const KUBEKEY_FOLDERS =
  /^(\.\/)?(manifests\.yaml|(kube|etcd|helm|cni|crictl|runc|containerd|docker|cri-dockerd|registry|image-registry|repository|storageclass|images)(\/|$))/;

export function damaged(file: string, why: string): KkError {
  return new KkError({
    code: "bundle-invalid",
    message: `${file} is damaged or was altered: ${why}`,
    remedy: "Copy it again, or export it again.",
  });
}

export function notABundle(file: string): KkError {
  return new KkError({
    code: "bundle-invalid",
    message: `${file} is not a kkctl bundle`,
    remedy: "Give a file that `kkctl bundle export` wrote, as it wrote it: not compressed and not packed again.",
  });
}

/** Explains a compressed tar, given the paths that it starts with. */
export function compressedArchive(file: string, paths: readonly string[]): KkError {
  if (!paths.some((path) => KUBEKEY_FOLDERS.test(path))) return notABundle(file);
  return new KkError({
    code: "bundle-invalid",
    message: `${file} is a KubeKey artifact, which kkctl does not read`,
    remedy:
      "On a connected machine, run `kkctl import CONFIG MANIFEST > plan.yaml` with the KubeKey files, " +
      "then `kkctl bundle export plan.yaml --out bundle.tar`.",
  });
}
