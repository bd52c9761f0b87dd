// Building and updating the page. Strings become text nodes, so no name is ever read as markup.

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");
export const byId = (id) => document.getElementById(id);

// `html.a({href}, "text")` makes an element. A child or attribute that is null or false is left out.
function builder(namespace) {
  const build = (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (isPresent(value)) element.setAttribute(name, value);
    }
    element.append(...children.flat(Infinity).filter(isPresent));
    return element;
  };
  return new Proxy({}, { get: (_, tag) => build.bind(null, tag) });
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

// Give `parent` these children, touching only what differs, so that focus and selection survive.
export function patch(parent, nested) {
  const children = nested.flat(Infinity).filter(Boolean);
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(fresh);
    } else if (old.cloneNode(false).isEqualNode(fresh.cloneNode(false))) {
      patch(old, [...fresh.childNodes]);
    } else {
      old.replaceWith(fresh);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// An element that is drawn again, or moves, is known by its `data-key`. Return whether it was found.
export function focusOn(key) {
  const found = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key && one.offsetParent);
  found?.focus({ preventScroll: true });
  return Boolean(found);
}

// The focus follows its engine to a new rank. If that has left the page, it stays with the list.
export function keepingFocus(update) {
  const { key } = document.activeElement.dataset;
  const region = document.activeElement.closest('[id][tabindex="-1"]');
  update();
  if (key && document.activeElement.dataset.key !== key && !focusOn(key)) region?.focus({ preventScroll: true });
}
