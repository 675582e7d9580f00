// Turns a user's file into an attachment: `{ name, url }`, where `url` is a data URL that the server can read.

import { checkKind } from "./media-kinds.js";

const MAX_FILE_MEGABYTES = 100;
// Every request repeats the whole conversation, so a photo is made no larger than models can use.
const MAX_PIXELS = 2048 * 2048;
const MAX_IMAGE_BYTES = 2e6;
const JPEG_QUALITY = 0.92;
const PLAIN_IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const SAMPLE_RATE = 16_000;
const MAX_MINUTES = 20;

export const kindOf = ({ url }) => url.slice("data:".length, url.indexOf("/"));

/** Anything else in a stored conversation could make the page, or the server, ask for an address. */
export const isMediaUrl = (url) => typeof url === "string" && /^data:(image|audio)\/[\w.+-]+;base64,/.test(url);

/** Fails with a reason that is fit to show. */
export async function attachmentOf(file) {
  const kind = file.type.split("/")[0];
  checkKind(kind);
  if (file.size > MAX_FILE_MEGABYTES * 1e6) throw new Error(`it is larger than ${MAX_FILE_MEGABYTES} MB`);
  const prepare = kind === "image" ? preparedImage : preparedAudio;
  return { name: file.name, url: await dataUrlOf(await prepare(file)) };
}

const unreadable = (what) => () => {
  throw new Error(`it is damaged, or not ${what} that this browser can read`);
};

async function preparedImage(file) {
  const bitmap = await createImageBitmap(file).catch(unreadable("an image")); // Turned as its EXIF says.
  try {
    const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
    if (scale === 1 && file.size <= MAX_IMAGE_BYTES && PLAIN_IMAGE_TYPES.includes(file.type)) return file;
    const canvas = drawn(bitmap, scale);
    const exact = file.type === "image/png" && (await canvas.convertToBlob()); // JPEG blurs a screenshot's text.
    if (exact && exact.size <= MAX_IMAGE_BYTES) return exact;
    return await canvas.convertToBlob({ type: "image/jpeg", quality: JPEG_QUALITY });
  } finally {
    bitmap.close();
  }
}

function drawn(bitmap, scale) {
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return context.canvas;
}

/** The browser reads more formats than the server does, such as a phone's voice memos. */
async function preparedAudio(file) {
  const decoder = new OfflineAudioContext(1, 1, SAMPLE_RATE);
  const sound = await decoder.decodeAudioData(await file.arrayBuffer()).catch(unreadable("audio"));
  if (sound.duration > MAX_MINUTES * 60) throw new Error(`it is longer than ${MAX_MINUTES} minutes`);
  return file.type === "audio/mpeg" && file.size < 2 * sound.length ? file : monoWav(sound);
}

function monoWav(sound) {
  const channels = Array.from({ length: sound.numberOfChannels }, (_, i) => sound.getChannelData(i));
  const samples = new Int16Array(sound.length).map((_, i) => {
    const mean = channels.reduce((sum, channel) => sum + channel[i], 0) / channels.length;
    return Math.round(Math.max(-1, Math.min(1, mean)) * 0x7fff);
  });
  const [u16, u32] = [(...values) => Uint16Array.from(values), (...values) => Uint32Array.from(values)];
  const [pcm, mono, bytesPerSample] = [1, 1, 2];
  const format = [u16(pcm, mono), u32(SAMPLE_RATE, SAMPLE_RATE * bytesPerSample), u16(bytesPerSample, 16)];
  const chunks = new Blob(["WAVE", "fmt ", u32(16), ...format, "data", u32(samples.byteLength), samples]);
  return new Blob(["RIFF", u32(chunks.size), chunks], { type: "audio/wav" });
}

function dataUrlOf(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("it cannot be read"));
    reader.readAsDataURL(blob);
  });
}
