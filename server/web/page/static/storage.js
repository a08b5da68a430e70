// Small values, kept for this device or this tab. Where the browser refuses, they last until the page closes.

function keeper(name) {
  const unkept = new Map();
  return {
    get(key) {
      try {
        return unkept.has(key) ? unkept.get(key) : globalThis[name].getItem(key);
      } catch {
        return null;
      }
    },
    /** Null forgets it. */
    set(key, value) {
      try {
        if (value === null) globalThis[name].removeItem(key);
        else globalThis[name].setItem(key, value);
        unkept.delete(key);
      } catch {
        unkept.set(key, value);
      }
    },
  };
}

export const onDevice = keeper("localStorage");
export const inTab = keeper("sessionStorage");
