export { kubeadmImageSettings } from "./kubeadm.ts";
export { nameImage } from "./naming.ts";
export { type PlannedImage, planImages } from "./plan-images.ts";
export { imageSteps, imagesOn } from "./steps.ts";
