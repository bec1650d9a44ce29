# What the built-in vocabulary says of each subject. Model-written.
#
# kinds    The names by which the encoder recognises a kind of thing, parted by "|", and what is typical of it: true
#          and visible in nearly any photo. A kind without phrases is there so that it is not taken for another.
# typical  What is typical of every kind of the subject.
# varying  What only some have, so that the photos must choose. "{}" stands for each colour, and belongs only with the
#          whole thing or a large part: the encoder gives a thing's main colour to every small part too.

fruit:
  varying: ["{} colour"]
  kinds:
    fruit: []
    apples: [round fruit, smooth taut skin, a hollow at the stem]
    pears: [fruit with a narrow neck, a thin brown stalk]
    bananas: [long curved fruit, smooth peel, tapered ends]
    peaches | apricots: [round fruit, soft downy skin]
    nectarines | plums: [round fruit, smooth taut skin]
    oranges | mandarins | grapefruit: [round fruit, citrus fruit, dimpled peel]
    lemons | limes: [oval fruit, citrus fruit, dimpled peel]
    melons | cantaloupes: [large rounded fruit, thick rind]
    watermelons: [large rounded fruit, striped rind]
    mangoes | papayas: [oval fruit, smooth taut skin]
    pineapples: [a crown of spiky leaves, diamond-patterned rind, spiky rind]
    kiwi fruit: [oval fruit, fuzzy skin]
    avocados: [oval fruit, pebbly skin]
    pomegranates: [round fruit, leathery skin]
    passion fruit | figs: [small rounded fruit]
    coconuts: [a hairy husk, a hard shell]
berries:
  varying: ["{} berries"]
  kinds:
    strawberries: [seeds dotting the skin, a green leafy cap]
    grapes: [clusters of small berries, smooth taut skin]
    blueberries | cherries: [small rounded fruit, smooth taut skin]
    raspberries | blackberries: [tiny juicy beads]
vegetable:
  varying: ["{} colour"]
  kinds:
    vegetables: []
    tomatoes: [a round glossy vegetable, smooth taut skin]
    bell peppers: [a lobed glossy vegetable, smooth taut skin, a thick green stem]
    chilli peppers: [a long thin vegetable, a pointed tip, a glossy surface]
    cucumbers | courgettes: [a long green vegetable, a cylindrical shape]
    aubergines: [a plump oblong vegetable, smooth taut skin, a glossy surface]
    carrots | parsnips: [a tapering root, a root vegetable, a long thin vegetable]
    potatoes | sweet potatoes: [a root vegetable, a lumpy irregular shape]
    beetroot | radishes | turnips: [a root vegetable, a round shape]
    ginger: [a knobbly root, a lumpy irregular shape]
    onions | garlic: [papery outer skin, a bulb shape]
    pumpkins: [thick rind, lengthwise ridges]
greens:
  varying: ["{} colour"]
  kinds:
    cabbages | lettuce: [a leafy vegetable, tightly wrapped leaves]
    broccoli | cauliflower: [tight florets]
    leeks | spring onions | celery: [crisp pale stalks, a long thin vegetable]
    asparagus: [slender green spears, a long thin vegetable]
    pea pods | green beans: [long green pods]
    sweetcorn: [rows of kernels]
seeds:
  varying: ["{} colour"]
  kinds:
    nuts | beans | seeds | coffee beans | grains of rice | pills: []
mushroom:
  varying: ["{} colour"]
  kinds:
    mushrooms: [a rounded cap]
flower:
  varying: ["{} petals"]
  kinds:
    flowers: []
    roses | peonies: [layered petals]
    tulips: [a cup-shaped bloom]
    daisies | dandelions: [long narrow petals, radiating petals]
    sunflowers: [radiating petals, a large round flower centre]
    orchids: [a lipped flower]
    poppies: [thin papery petals]
    lilies: [long stamens]
leaf:
  typical: [leaf veins]
  varying: [a green leaf, brown spots, yellow spots, brown blotches, an unblemished surface]
  kinds:
    a single leaf | a diseased leaf: []
plant:
  varying: ["{} foliage"]
  kinds:
    a plant | a bush | a seedling: []
    a potted plant: [a plant pot]
    a cactus: [ribbed spiny stems]
    a fern: [feathery fronds]
    grass: [blades of grass]
    a tree | an oak | a maple tree: [dense foliage, spreading branches]
    a willow tree: [dense foliage, drooping branches]
    a pine tree: [needle-like leaves, a conical crown]
    a palm tree: [feathery fronds, a tall slender trunk]
mammal:
  varying: ["{} fur"]
  kinds:
    a mammal | a wild animal: []
    a dog | a puppy: [a furry coat, a canine muzzle]
    a cat | a kitten: [a furry coat, pointed ears, long whiskers]
    a fox | a wolf: [a furry coat, pointed ears, a pointed snout]
    a lion: [tawny fur, a broad head]
    a tiger: [striped fur, a broad head]
    a leopard | a cheetah: [spotted fur, small round ears]
    a bear | a panda: [thick shaggy fur, a stocky body, small round ears]
    a monkey | a chimpanzee | a gorilla: [a furry coat, long arms, forward-facing eyes]
    a mouse | a rat | a hamster | a shrew: [a small furry body, small beady eyes]
    a squirrel: [a small furry body, a bushy tail]
    a rabbit: [a furry coat, long upright ears]
    a raccoon: [a furry coat, a dark face mask]
    a possum | a skunk | a badger: [a furry coat, a pointed snout]
    an otter | a beaver: [a furry coat, short legs]
    a porcupine | a hedgehog: [sharp quills]
    a kangaroo: [powerful hind legs, long upright ears]
    a horse | a donkey: [a flowing mane, a long face, hard hooves]
    a zebra: [striped fur, hard hooves]
    a cow: [a massive body, a broad muzzle]
    a sheep: [a woolly coat]
    a deer | a goat | an antelope: [long thin legs, hard hooves]
    a camel: [a humped back, a long neck]
    a giraffe: [a long neck, long thin legs]
bare mammal:
  varying: ["{} skin"]
  kinds:
    an elephant: [a long flexible trunk, huge flapping ears, thick pillar-like legs]
    a rhinoceros | a hippopotamus: [a massive body, thick folded hide]
    a pig: [a flat round snout, a stocky body]
    a seal: [a streamlined shape, paddle-like flippers]
    a whale | a dolphin: [a streamlined shape, smooth wet skin]
bird:
  varying: ["{} feathers", "a {} breast"]
  kinds:
    a bird | a songbird | a seabird | a gull | a woodpecker | a crow | a pigeon | a penguin: []
    a sparrow | a finch: [a short conical beak]
    a hummingbird | a kingfisher: [a long thin beak]
    a duck | a goose: [a flat bill]
    a swan | a heron | a flamingo: [a long curved neck]
    an owl: [a round facial disc, forward-facing eyes]
    an eagle | a parrot: [a hooked beak]
    a chicken: [a plump round body]
fish:
  varying: ["{} colour"]
  kinds:
    a fish | an aquarium fish | a trout: [a tail fin]
    a shark: [a triangular fin, a torpedo-shaped body]
    a stingray | a flatfish: [a flat wide body]
reptile:
  varying: ["{} skin"]
  kinds:
    a lizard: [scaly skin, splayed legs]
    a snake: [a long legless body, scaly skin]
    a turtle: [a domed shell]
    a frog: [bulging eyes]
    a crocodile: [a ridged scaly back, long toothy jaws]
    a dinosaur: [a thick tapering tail]
invertebrate:
  varying: ["a {} body"]
  kinds:
    an insect | an ant | a grasshopper: [thin jointed legs]
    a beetle: [hard wing cases, thin jointed legs]
    a cockroach: [a flat oval body, long antennae]
    a bee | a wasp | a fly | a dragonfly: [transparent wings]
    a butterfly | a moth: [patterned wings, broad thin wings]
    a spider: [eight long legs]
    a caterpillar: [a segmented body, a long soft body]
    a worm: [a long legless body]
    a crab | a lobster: [large pincers, a hard shell]
    a snail: [a spiral shell]
    a seashell: [a hard shell]
    an octopus | a jellyfish: [long tentacles]
    a starfish: [five radiating arms]
person:
  varying: [long hair, short hair, a full beard, framed glasses]
  kinds:
    a person: []
    a man | a woman | a boy | a girl: [a human face]
    a baby: [a human face, chubby cheeks]
top:
  varying: ["{} fabric", plain fabric, striped fabric, chequered fabric, floral fabric, printed fabric]
  kinds:
    clothing | a blouse | a top | a kurta: []
    a t-shirt: [a round neckline, short sleeves]
    a shirt: [a pointed collar, a row of buttons]
    a polo shirt: [a pointed collar, short sleeves]
    a jumper: [long sleeves, a knitted texture]
    a hoodie: [a hood, long sleeves]
    a sweatshirt | a jacket | a coat: [long sleeves]
    a suit | a blazer: [wide lapels, long sleeves]
    a dress: []
clothing:
  varying: ["{} fabric", plain fabric, striped fabric, chequered fabric, floral fabric, printed fabric]
  kinds:
    trousers | leggings | track pants: [two trouser legs]
    jeans: [two trouser legs, denim fabric]
    shorts: [short trouser legs, a waistband]
    a skirt | underwear: [a waistband]
    a bra: [thin shoulder straps, two cups]
    a sari | a scarf: [draped cloth]
    socks: [a knitted texture, a foot shape]
    gloves: [five finger sleeves]
    a necktie: [a long narrow strip]
    a towel | a rug | a cushion | curtains: []
footwear:
  varying: ["{} colour"]
  kinds:
    shoes: []
    running shoes | sports shoes: [shoelaces, a cushioned sole, a mesh upper, a closed toe]
    sneakers | casual shoes | canvas shoes: [shoelaces, a rubber sole, a closed toe]
    football boots: [shoelaces, sole spikes, a closed toe]
    formal shoes | loafers: [a leather upper, a low heel, a closed toe]
    boots | ankle boots: [a shaft over the ankle, a closed toe]
    sandals | sports sandals: [an open toe, straps across the foot]
    flip-flops: [an open toe, a flat sole, a Y-shaped strap]
    high heels | wedge heels: [a raised heel]
    flat shoes | slippers: [a flat sole]
bag:
  varying: ["{} colour"]
  kinds:
    a bag: []
    a handbag | a tote bag: [carry handles]
    a shoulder bag | a messenger bag: [a shoulder strap]
    a backpack: [zipped compartments, a rounded top]
    a duffel bag: [carry handles, a long zip]
    a suitcase: [a boxy shape, a carry handle on top]
    a wallet | a clutch bag: [a flat rectangular shape]
headwear:
  varying: ["{} colour"]
  kinds:
    a hat: []
    a baseball cap: [a curved peak, a rounded crown, stitched panels]
    a sun hat | a fedora: [a wide brim]
    a beanie: [a knitted texture, a rounded crown]
    a helmet: [a hard shell, a dome shape]
accessory:
  varying: ["{} colour"]
  kinds:
    a wristwatch: [a wrist strap, a watch face]
    sunglasses: [dark lenses, a pair of lenses]
    spectacles: [clear lenses, a pair of lenses]
    a belt: [a metal buckle, a long narrow strip]
    a necklace: [a fine chain]
    a ring | a bracelet: [a ring shape]
    jewellery | earrings: []
    an umbrella: [a ribbed canopy]
carton:
  varying: ["a {} carton"]
  kinds:
    a carton | a juice carton | a milk carton | a yoghurt carton: [a drink carton, bold lettering]
container:
  varying: ["{} packaging"]
  kinds:
    packaging | cosmetics | a lipstick: []
    a bottle | a plastic bottle | a wine bottle: [a narrow neck, a cylindrical shape]
    a perfume bottle: [a glass bottle]
    a can | a spray can: [a metal can, a cylindrical shape]
    a jar: [a glass jar, a cylindrical shape]
    a box: [a cardboard box, a boxy shape]
    a packet | a bag of crisps: [a foil bag, bold lettering]
    a tub | a yoghurt pot: [a plastic tub]
    a tube of cream: [a squeezable tube]
print:
  kinds:
    a document | a receipt | a newspaper: [dense small print, lines of text]
    handwriting: [handwritten strokes]
    a book | a poster | a banknote | a playing card: [a rectangular shape]
    a chart | a map | a screenshot | a painting | a cartoon: []
sign:
  varying: ["{} colour", a round shape, a triangular shape, a rectangular shape]
  kinds:
    a sign | a traffic sign | a logo | a coin: []
dish:
  varying: [served on a plate, served in a bowl]
  kinds:
    a cooked meal | a dessert | a curry | pasta | fried food | cheese | sliced fruit | eggs: []
    a cake | a cupcake: [a sweet topping]
    bread | pastries: [a golden crust]
    pizza: [melted cheese, a golden crust]
    noodles | spaghetti: [long noodles]
    a rice dish: [cooked grains]
    a salad: [raw leaves]
    a steak | roast meat: [browned meat]
    raw meat: [raw red meat]
    a sandwich: [visible layers of filling]
    a burger: [a soft round bun, visible layers of filling]
    chips: [long golden sticks]
    sushi: [white grains]
    soup: [served in a bowl]
    ice cream: [a creamy texture]
drink:
  varying: ["a {} liquid"]
  kinds:
    a glass of drink | a cup of coffee | a cocktail: []
vehicle:
  varying: ["{} bodywork"]
  kinds:
    a car | an SUV: [road wheels, a windscreen]
    a sports car: [road wheels, a low sleek body]
    a pickup truck: [road wheels, an open cargo bed]
    a lorry | a van: [road wheels, a tall boxy body]
    a bus: [a row of side windows, a tall boxy body]
    a train | a tram: [steel wheels on rails, a long boxy body]
    a bicycle: [two wheels, spoked wheels, a tubular frame]
    a motorcycle | a scooter: [two wheels, handlebars]
    a tractor: [large treaded tyres]
    an excavator: [a hydraulic arm, a digging bucket]
    a military tank: [caterpillar tracks, a gun turret]
    a lawn mower | industrial machinery: []
    an aeroplane: [fixed wings, a long fuselage]
    a helicopter: [rotor blades]
    a rocket: [a pointed nose cone, a tall narrow shape]
    a boat | a ship: [a floating hull]
    a sailing boat: [a floating hull, a tall mast]
furniture:
  varying: ["{} colour"]
  kinds:
    furniture: []
    a chair: [a backrest, a single seat]
    a sofa: [a wide upholstered seat, soft cushions]
    a table | a desk: [a flat tabletop]
    a bed: [a thick mattress, pillows and sheets]
    a wardrobe | a cabinet: [hinged doors, a boxy shape]
    a chest of drawers: [a set of drawers, a boxy shape]
    a bookcase: [open shelves]
household:
  varying: ["{} colour"]
  kinds:
    a cup | a drinking glass | a vase: [a deep round vessel]
    a mug: [a deep round vessel, a curved handle]
    a bowl: [a wide rim, a deep round vessel]
    a plate: [a shallow dish, a circular outline]
    a pan | cutlery: [a long handle]
    a kettle | a teapot: [a spout, a curved handle]
    a lamp: [a lampshade]
    a clock: [a clock face]
    a washing machine: [a round front door, a boxy shape]
    a fridge | an oven: [a boxy shape]
    a sink: [a chrome tap]
    a kitchen appliance | a candle | a toilet | rubbish: []
tool:
  varying: ["{} colour"]
  kinds:
    a hand tool | a metal part | a cable | a key | a brush: []
    a hammer: [a heavy metal head, a long handle]
    a screwdriver | a pen: [a long thin shape]
    pliers: [gripping jaws]
    scissors: [crossed blades]
    a knife: [a sharp blade]
    a power drill: [a pistol grip]
    screws and bolts: [a threaded shaft]
    a gear: [a toothed rim]
electronics:
  varying: ["{} colour"]
  kinds:
    an electronic device | a computer mouse | a loudspeaker | a battery: []
    a smartphone | a tablet computer: [a touch screen, a flat rectangular shape]
    a telephone: [a handset]
    a laptop: [a hinged screen, rows of keys]
    a keyboard: [rows of keys]
    a remote control | a calculator: [push buttons]
    a television | a monitor: [a rectangular screen]
    a camera: [a camera lens]
    headphones: [padded ear cups]
    a circuit board: [solder joints, copper traces]
toy:
  varying: ["{} colour"]
  kinds:
    a toy | a doll | sports equipment | a musical instrument: []
    a ball: [a spherical shape]
    a teddy bear: [a stuffed plush body]
    toy bricks: [interlocking studs]
    a guitar | a violin: [taut strings, a curved wooden body]
    a piano: [black and white keys]
    a trumpet | a saxophone: [a flared brass bell]
    a drum: [a stretched drum skin]
building:
  varying: [brick walls, thick stone walls, timber walls, a glass facade]
  kinds:
    a building | a temple | ruins: []
    a house: [a pitched roof, rows of windows]
    a castle: [stone towers, thick stone walls]
    a skyscraper: [a tall tower, many storeys]
    a church: [a tall spire]
    a bridge: [a long span]
outdoors:
  varying: ["{} colour"]
  kinds:
    a landscape | a park | a sports ground: []
    a mountain: [rocky slopes, high peaks]
    a forest: [dense woodland, tall tree trunks]
    the sea: [open water, a flat horizon]
    a beach: [a sandy shore, open water]
    a lake | a river: [open water]
    a waterfall: [falling water]
    a glacier: [a mass of ice]
    clouds: [open sky]
    a field: [open flat land]
    a desert: [dry bare ground]
    a street: [buildings along a road]
    a road: [an asphalt surface]
interior:
  kinds:
    a room | a shop interior | a restaurant: []
    an office: [an office desk]
    a kitchen: [a kitchen counter]
    a bedroom: [pillows and sheets]
    a living room: [soft cushions]
    a bathroom: [a white basin]
aerial:
  typical: [an aerial view]
  varying: ["{} colour", open water, dense woodland, a patchwork of fields, rows of rooftops]
  kinds:
    a satellite image: []
scientific:
  kinds:
    cells under a microscope | a stained tissue slide: [a microscope view]
    an X-ray | a medical scan: [a greyscale scan]
    a skin lesion | a retina | a galaxy | a spectrogram: []
graphic:
  varying: [
    "{} colour", a round shape, a square shape, a triangular shape, a star shape, a heart shape, a striped pattern,
    a dotted pattern, a solid fill]
  kinds:
    a geometric shape | a simple drawing | an icon | a flag | an abstract pattern: []
material:
  varying: ["{} colour", a long crack, a small hole, fine scratches, dark stains, an unblemished surface]
  kinds:
    a surface texture | a metal surface | fabric | concrete | a rock | a mineral | leather | soil: []
    wood: [visible wood grain]
