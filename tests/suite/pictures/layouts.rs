//! Pages that are hard to take apart: tight crops, grids, letters, print, and writing on its side.

use ab_glyph::{Font, FontRef};
use image::{GrayImage, Luma, imageops};
use imageproc::drawing::{draw_filled_rect_mut, draw_hollow_circle_mut};
use imageproc::rect::Rect;
use serde_json::json;

use super::pages::{INK, digits_in, page, predict, text, write};
use super::{MODEL, jpeg, photographed, text_of};
use crate::support::{Sandbox, png};

crate::tests! {
    Nothing: digits_at_the_edge_are_read, too_many_strokes_are_refused, stems_are_not_taken_for_lines, a_grid_gives_its_rows,
        letters_are_never_sure_digits, a_model_of_letters_is_given_every_letter, printed_digits_are_right_or_uncertain,
        a_page_on_its_side_is_turned, rings_are_no_digits, crops_are_what_the_model_saw, eval_and_predict_agree_on_photos,
        a_run_on_photos_outlives_its_finder, a_pale_digit_makes_its_row_uncertain;
}

fn printed(text: &str) -> GrayImage {
    let font = FontRef::try_from_slice(dejavu::sans_condensed::bold()).unwrap();
    let mut canvas = GrayImage::new(80 + 70 * text.len() as u32, 160);
    for (character, place) in text.chars().zip(0u8..) {
        let glyph =
            font.glyph_id(character).with_scale_and_position(80.0, (40.0 + 70.0 * f32::from(place), 110.0));
        let outline = font.outline_glyph(glyph).unwrap();
        let corner = outline.px_bounds().min;
        outline.draw(|x, y, ink| {
            canvas[(corner.x as u32 + x, corner.y as u32 + y)] = Luma([(255.0 * ink) as u8])
        });
    }
    canvas
}

/// Without any margin.
fn cropped(ink: &GrayImage) -> GrayImage {
    let lit = || ink.enumerate_pixels().filter(|pixel| pixel.2[0] > 60);
    let (left, top) = (lit().map(|pixel| pixel.0).min().unwrap(), lit().map(|pixel| pixel.1).min().unwrap());
    let (right, bottom) =
        (lit().map(|pixel| pixel.0).max().unwrap(), lit().map(|pixel| pixel.1).max().unwrap());
    imageops::crop_imm(ink, left, top, right + 1 - left, bottom + 1 - top).to_image()
}

fn digits_at_the_edge_are_read() {
    for rows in [&["1000"][..], &["7141"], &["170425", "938861", "120457", "361980"]] {
        assert_eq!(text(&digits_in(&photographed(&cropped(&page(rows)), 1))), rows.join("/"));
    }
}

fn a_pale_digit_makes_its_row_uncertain() {
    let is_uncertain = |last_strength: f32| {
        let ink = printed("3803");
        let picture = GrayImage::from_fn(ink.width(), ink.height(), |x, y| {
            let strength = if x < 245 { 1.0 } else { last_strength };
            Luma([255 - (strength * f32::from(ink[(x, y)][0])) as u8])
        });
        let sandbox = Sandbox::new();
        MODEL.save(sandbox.path("model.safetensors")).unwrap();
        sandbox.write("row.png", png(&picture, [picture.height() as usize, picture.width() as usize]));
        sandbox.succeeds("predict model.safetensors row.png").stdout.contains("ink that was left out")
    };
    assert!(is_uncertain(0.21) && !is_uncertain(0.0));
}

fn too_many_strokes_are_refused() {
    let sandbox = Sandbox::new();
    MODEL.save(sandbox.path("model.safetensors")).unwrap();
    let dots = GrayImage::from_fn(1000, 1000, |x, y| Luma([if x % 12 < 3 && y % 12 < 3 { 255 } else { 0 }]));
    sandbox.write("dots.png", png(&dots, [1000, 1000]));
    sandbox.fails(
        "predict model.safetensors dots.png",
        1,
        &["dots.png has 7,0", "strokes, and the limit is 4,000"],
    );
}

fn stems_are_not_taken_for_lines() {
    for number in ["4", "1", "7", "147"] {
        let written = cropped(&page(&[number]));
        let mut ink = GrayImage::new(written.width() + 24, written.height() + 6);
        draw_filled_rect_mut(&mut ink, Rect::at(0, 55).of_size(400, 2), Luma([140]));
        for (x, y, pixel) in written.enumerate_pixels() {
            ink[(x + 12, y + 3)][0] = pixel[0].max(ink[(x + 12, y + 3)][0]);
        }
        assert_eq!(text(&digits_in(&photographed(&ink, 2))), number);
    }
}

fn a_grid_gives_its_rows() {
    let (rows, mut ink) = (["5307", "6195", "9864", "8423"], GrayImage::new(480, 480));
    for at in (0..5).map(|line| 38 + 100 * line) {
        draw_filled_rect_mut(&mut ink, Rect::at(at, 38).of_size(4, 404), INK);
        draw_filled_rect_mut(&mut ink, Rect::at(38, at).of_size(404, 4), INK);
    }
    for (digits, row) in rows.iter().zip(0..) {
        digits
            .chars()
            .zip(0..)
            .for_each(|(digit, column)| write(&mut ink, digit, 84, [48 + 100 * column, 48 + 100 * row]));
    }
    assert_eq!(text(&digits_in(&photographed(&ink, 3))), rows.join("/"));
}

fn letters_are_never_sure_digits() {
    let (sandbox, ran) = predict(&photographed(&printed("KWM42"), 4), "--json --preview seen.png");
    let read = ran.json().as_array().unwrap().clone();
    assert!(text(&read) == "42" && read.iter().all(|digit| digit["uncertain"] == true), "{read:?}");
    assert!(ran.stderr.contains("3 pieces of ink left out"), "{}", ran.stderr);
    let preview = image::open(sandbox.path("seen.png")).unwrap().into_rgb8();
    assert!(preview.pixels().filter(|pixel| pixel.0 == [225, 30, 90]).count() > 400);
    sandbox.succeeds("predict model.safetensors page.jpg --csv out.csv");
    assert!(sandbox.text("out.csv").ends_with("page.jpg,42,true\n"));
}

fn a_model_of_letters_is_given_every_letter() {
    let (sandbox, _) = predict(&photographed(&printed("KWMmAe"), 4), "");
    let read = sandbox.json("predict model.safetensors page.jpg --class-names a,b,c,d,e,f,g,h,i,j");
    let widths: Vec<u64> =
        read.as_array().unwrap().iter().map(|letter| letter["box"][2].as_u64().unwrap()).collect();
    assert!(widths.len() == 6 && widths.iter().all(|&width| width > 30), "{read}");
}

fn printed_digits_are_right_or_uncertain() {
    let read = digits_in(&photographed(&printed("0123456789"), 5));
    let is_right = |digit: usize| read[digit]["label"] == digit.to_string().as_str();
    assert!(
        read.len() == 10 && (0..10).all(|digit| is_right(digit) || read[digit]["uncertain"] == true),
        "{read:?}"
    );
    assert!((0..10).filter(|&digit| is_right(digit)).count() >= 8, "{read:?}");
}

fn a_page_on_its_side_is_turned() {
    let mut photo = photographed(&page(&["314159", "27453"]), 6);
    for turn in ["anticlockwise", "upside down", "quarter clockwise"] {
        photo = imageops::rotate90(&photo);
        let ran = predict(&photo, "--json").1;
        let read = ran.json().as_array().unwrap().clone();
        assert!(text(&read) == "314159/27453" && ran.stderr.contains(turn), "{} {}", text(&read), ran.stderr);
        // The box of the 3 is in the picture as it is stored.
        let [left, top, width, height] = [0, 1, 2, 3].map(|at| read[0]["box"][at].as_u64().unwrap() as u32);
        let dark = imageops::crop_imm(&photo, left, top, width, height)
            .to_image()
            .pixels()
            .filter(|pixel| pixel[0] < 90)
            .count();
        assert!(dark as u32 * 8 > width * height, "{}", read[0]);
    }
}

fn rings_are_no_digits() {
    let (sandbox, mut ink) = (Sandbox::new(), GrayImage::new(900, 900));
    (1..70).for_each(|ring| draw_hollow_circle_mut(&mut ink, (450, 450), 6 * ring, INK));
    sandbox.write("rings.png", png(&ink, [900, 900]));
    let rows = MODEL.read_text(sandbox.path("rings.png"));
    assert!(
        rows.as_ref().map_or_else(
            |why| why.to_string().contains("no digit"),
            |rows| rows.iter().all(|row| row.uncertain)
        ),
        "{rows:?}"
    );
}

fn crops_are_what_the_model_saw() {
    let (sandbox, ran) = predict(&photographed(&page(&["372"]), 7), "--crops crops --json");
    for (nth, name) in ["3/00001-page-1", "7/00002-page-2", "2/00003-page-3"].iter().enumerate() {
        let crop = image::open(sandbox.path(&format!("crops/{name}.png"))).unwrap().into_luma8();
        let (own, wanted) = (MODEL.predict(&crop).unwrap().remove(0), &ran.json()[nth]["probabilities"]);
        assert!(
            own.probabilities
                .iter()
                .enumerate()
                .all(|(class, own)| (own - wanted[class].as_f64().unwrap()).abs() < 1e-5)
        );
    }
    sandbox.fails("predict model.safetensors page.jpg --crops crops", 2, &["crops exists"]);
    assert!(sandbox.succeeds("export model.safetensors model.onnx").stderr.contains("predict --crops"));
}

/// A folder of photos of MNIST's first test digits.
fn photos() -> Sandbox {
    let sandbox = Sandbox::new();
    for sample in 0..40 {
        let name = format!("photos/{}/{sample}.jpg", super::test_digit(sample).1);
        sandbox.write(&name, jpeg(&photographed(&super::placed(sample, [160, 120]), sample as u32), None));
    }
    sandbox
}

fn eval_and_predict_agree_on_photos() {
    let sandbox = photos();
    MODEL.save(sandbox.path("model.safetensors")).unwrap();
    let answers = sandbox.json("predict model.safetensors photos");
    let loss = |answer: &serde_json::Value| {
        let class: usize = answer["source"].as_str().unwrap()[7..8].parse().unwrap();
        -answer["probabilities"][class].as_f64().unwrap().ln() / 40.0
    };
    let predicted: f64 = answers.as_array().unwrap().iter().map(loss).sum();
    let scored =
        sandbox.json("eval model.safetensors --data photos --backend cpu")[0]["loss"].as_f64().unwrap();
    assert!((predicted - scored).abs() < 1e-4, "{predicted} and {scored}");
    assert_eq!(text_of(&sandbox.path("photos/7/0.jpg")), "7");
}

fn a_run_on_photos_outlives_its_finder() {
    let sandbox = photos();
    sandbox.succeeds("train --data photos --validation 10 --hidden 8 --epochs 1 --backend cpu --out run");
    let mut fingerprint: serde_json::Value =
        serde_json::from_str(&sandbox.text("run/fingerprint.json")).unwrap();
    fingerprint["train"] = json!(1);
    sandbox.write("run/fingerprint.json", fingerprint.to_string());
    sandbox.fails("eval run --backend cpu", 1, &["has changed"]);
    fingerprint.as_object_mut().unwrap().remove("finder");
    sandbox.write("run/fingerprint.json", fingerprint.to_string());
    assert_eq!(sandbox.json("eval run --backend cpu")[0]["samples"], 10);
}
